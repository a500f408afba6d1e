// The official TypeScript client drives the demo agent: `agent_layer_client.mjs VERSION COMMAND...` prints what it saw.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";

const [asked, program, ...args] = process.argv.slice(2);
const protocolVersion = Number(asked);
const acp = await import(`@agentclientprotocol/sdk${protocolVersion === 1 ? "" : "/experimental/v2"}`);
const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
const place = { cwd: "/", mcpServers: [{ type: "stdio", name: "tools", command: "/bin/true", args: [], env: [] }] };
let updates = [];
let onIdle = () => {};

async function seen() {
  await new Promise(setImmediate);
  const chunks = updates.filter((update) => update.sessionUpdate === "agent_message_chunk");
  const found = [chunks.map((chunk) => chunk.content.text).join(""), updates.flatMap((update) => update.status ?? [])];
  updates = [];
  return found;
}

await acp
  .client({ name: "official" })
  .onNotification("session/update", ({ params: { update } }) => {
    updates.push(update);
    if (update.state === "idle") onIdle(update);
  })
  .onRequest("session/request_permission", ({ params }) => ({
    outcome: { outcome: "selected", optionId: params.options.find((option) => option.kind === "allow_once").optionId },
  }))
  .connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
    const hello = await agent.request("initialize", { protocolVersion, info: { name: "official", version: "1" } });
    const { sessionId } = await agent.request("session/new", place);
    const report = { version: hello.protocolVersion };

    async function turn(text) {
      const idle = new Promise((resolve) => (onIdle = resolve));
      const sent = agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
      if (text.startsWith("/sleep")) {
        await (protocolVersion === 1 ? agent.request("session/list", {}) : sent);
        await agent.notify("session/cancel", { sessionId });
      }
      const ending = await sent.then((result) => (protocolVersion === 1 ? result : idle)).catch((error) => ({ error }));
      report[text] = [ending.error?.code ?? ending.stopReason, ...(await seen())];
    }

    for (const text of ["één 🙂", "/stream 3", "/tool", "/sleep 100", "/fail", "/noise"]) await turn(text);
    await agent.request("session/close", { sessionId });
    report.listed = (await agent.request("session/list", {})).sessions.map((session) => session.title);
    await (protocolVersion === 1
      ? agent.request("session/load", { sessionId, ...place })
      : agent.request("session/resume", { sessionId, ...place, replayFrom: { type: "start" } }));
    report.replayed = await seen();
    await agent.request("session/delete", { sessionId });
    report.left = (await agent.request("session/list", {})).sessions.length;
    console.log(JSON.stringify(report));
  });
child.stdin.end();
