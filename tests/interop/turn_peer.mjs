// The official TypeScript SDK in one turn. It takes the same arguments as turn_peer.py, and does the same.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";

const [asked, program, ...args] = process.argv.slice(2);
const protocolVersion = Number(asked);
const acp = await import(`@agentclientprotocol/sdk${protocolVersion === 1 ? "" : "/experimental/v2"}`);
const info = { name: "official", version: "1" };
const lines = (output, input) => acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));

async function answer({ params: { sessionId, prompt }, client }) {
  const send = (update) => client.notify("session/update", { sessionId, update });
  const say = (text) => send({ sessionUpdate: "agent_message_chunk", messageId: "m", content: { type: "text", text } });
  async function work(subject) {
    for (const word of prompt[0].text.split(" ")) await say(word);
    const options = [{ optionId: "yes", name: "Yes", kind: "allow_once" }];
    await say((await client.request("session/request_permission", { sessionId, options, ...subject })).outcome.optionId);
  }
  if (protocolVersion === 1) {
    await work({ toolCall: { toolCallId: "t" } });
    return { stopReason: "end_turn" };
  }
  setImmediate(async () => {
    await send({ sessionUpdate: "user_message", messageId: "u", content: prompt });
    await send({ sessionUpdate: "state_update", state: "running" });
    await work({ title: "Go on?" });
    await send({ sessionUpdate: "state_update", state: "idle", stopReason: "end_turn" });
  });
  return { messageId: "u" };
}

if (program) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const said = [];
  let onIdle;
  const idle = new Promise((resolve) => (onIdle = resolve));
  await acp
    .client({ name: "official" })
    .onNotification("session/update", ({ params: { update } }) => {
      if (update.sessionUpdate === "agent_message_chunk") said.push(update.content.text);
      if (update.state === "idle") onIdle(update);
    })
    .onRequest("session/request_permission", ({ params }) => ({
      outcome: { outcome: "selected", optionId: params.options[0].optionId },
    }))
    .connectWith(lines(child.stdin, child.stdout), async (agent) => {
      const hello = await agent.request("initialize", { protocolVersion, info });
      const { sessionId } = await agent.request("session/new", { cwd: "/", mcpServers: [] });
      const result = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text: "één 🙂 three" }] });
      const { stopReason } = protocolVersion === 1 ? result : await idle;
      await new Promise(setImmediate);
      console.log(JSON.stringify([hello.protocolVersion, said, stopReason]));
    });
  child.stdin.end();
} else {
  const app = acp
    .agent({ name: "official" })
    .onRequest("initialize", () => (protocolVersion === 1 ? { protocolVersion } : { protocolVersion, info, capabilities: { session: {} } }))
    .onRequest("session/new", () => ({ sessionId: "s" }))
    .onRequest("session/prompt", answer);
  if (protocolVersion === 2) {
    app
      .onRequest("session/list", () => ({ sessions: [] }))
      .onRequest("session/resume", () => ({}))
      .onRequest("session/close", () => ({}))
      .onNotification("session/cancel", () => {});
  }
  app.connect(lines(process.stdout, process.stdin));
}
