// The official TypeScript v2 client, with the arguments and the output of tests/real_agents/v2_client.py.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk/experimental/v2";

const [cwd, prompts, program, ...args] = process.argv.slice(2);
const report = {};
let sessionId, updates, onIdle, cancel;

async function untilIdle(start) {
  updates = [];
  await Promise.all([new Promise((resolve) => (onIdle = resolve)), start()]);
  return updates.splice(0);
}

async function started(work) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  await acp
    .client({ name: "official" })
    .onNotification("session/update", ({ params: { update } }) => {
      updates?.push(update);
      if (update.sessionUpdate === "agent_message_chunk" && update.content.text?.includes("tick0")) cancel();
      if (update.state === "idle") onIdle();
    })
    .onRequest("session/request_permission", ({ params }) => {
      updates.push({ sessionUpdate: "permission" });
      const { optionId } = params.options.find((option) => option.kind === "allow_once");
      return { outcome: { outcome: "selected", optionId } };
    })
    .connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
      cancel = () => agent.notify("session/cancel", { sessionId });
      await agent.request("initialize", { protocolVersion: 2, info: { name: "official", version: "1" } });
      await work(agent);
    });
  child.stdin.end();
  await once(child, "exit");
}

await started(async (agent) => {
  ({ sessionId } = await agent.request("session/new", { cwd }));
  for (const text of JSON.parse(prompts)) {
    report[text] = await untilIdle(() => agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] }));
  }
  report.listed = (await agent.request("session/list", {})).sessions.map((each) => each.sessionId === sessionId);
});
await started(async (agent) => {
  report.replayed = await untilIdle(() => agent.request("session/resume", { sessionId, cwd, replayFrom: { type: "start" } }));
});
console.log(JSON.stringify(report));
