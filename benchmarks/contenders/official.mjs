// The official TypeScript SDK, v1: `official.mjs [AGENT COMMAND...]` is the client if given a command.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import { acp } from "../../tests/interop/sdk.mjs";

export function makeAgent() {
  let sessions = 0;
  return acp
    .agent({ name: "benchmark" })
    .onRequest("initialize", () => ({ protocolVersion: 1 }))
    .onRequest("session/new", () => ({ sessionId: `s${++sessions}` }))
    .onRequest("session/prompt", async ({ params, client }) => {
      const { sessionId } = params;
      const order = JSON.parse(params.prompt[0].text);
      const text = order.text.repeat(order.repeat);
      const send = (update) => client.notify("session/update", { sessionId, update });
      for (let i = 0; i < order.count; i++) {
        if (order.kind === "chunks" || order.kind === "paced") {
          await send({ sessionUpdate: "agent_message_chunk", content: { type: "text", text: `${text} ${i} ` } });
          if (order.kind === "paced") await new Promise(setImmediate);
        } else if (order.kind === "tools") {
          await send({
            sessionUpdate: "tool_call_update",
            toolCallId: `t${i}`,
            status: "completed",
            locations: [{ path: "/a/b.py", line: i }],
            content: [{ type: "diff", path: "/a/b.py", oldText: text, newText: text }],
            rawOutput: { ok: true, n: i },
          });
        } else if (order.kind === "images") {
          await send({ sessionUpdate: "agent_message_chunk", content: { type: "image", data: text, mimeType: "image/png" } });
        } else {
          await client.request("fs/read_text_file", { sessionId, path: "/file" });
        }
      }
      return { stopReason: "end_turn" };
    });
}

export function drive(stream) {
  let seen = 0;
  let content = "";
  return acp
    .client({ name: "benchmark" })
    .onNotification("session/update", () => void seen++)
    .onRequest("fs/read_text_file", () => (seen++, { content }))
    .connectWith(stream, async (agent) => {
      await agent.request("initialize", { protocolVersion: 1, clientCapabilities: { fs: { readTextFile: true } } });
      for await (const line of createInterface({ input: process.stdin })) {
        const order = JSON.parse(line);
        [seen, content] = [0, order.text.repeat(order.repeat)];
        const sessions = [];
        while (sessions.length < order.sessions) sessions.push(await agent.request("session/new", { cwd: "/", mcpServers: [] }));
        const prompt = [{ type: "text", text: line }];
        const start = performance.now();
        await Promise.all(sessions.map(({ sessionId }) => agent.request("session/prompt", { sessionId, prompt })));
        while (seen < order.count * sessions.length) await new Promise(setImmediate);
        console.log(`${(performance.now() - start) / 1000} ${seen}`);
      }
    });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const lines = (output, input) => acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));
  const [program, ...args] = process.argv.slice(2);
  if (program) {
    const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
    await drive(lines(child.stdin, child.stdout));
    child.kill();
  } else {
    makeAgent().connect(lines(process.stdout, process.stdin));
  }
}
