// The official TypeScript SDK, v1, on the turn workloads, as turns_official.py does them.
// It is the client if given its agent's command.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import { acp } from "../../tests/interop/sdk.mjs";

const range = (count) => [...Array(count).keys()];
const path = "/project/handlers.py";
const OLD = range(105).map((n) => `def handler_${n}(request):\n    return respond(request, ${n})\n\n`).join("");
const PLAN = [["Read the handlers", "completed"], ["Change one", "in_progress"], ["Run the tests", "pending"]];
const edited = (n) => OLD.replace(`(request, ${n % 105})`, `(request, ${n % 105}, retry=${n})`);
const text = (value) => ({ type: "text", text: value });
const lines = (output, input) => acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));

function work(client, sessionId, replay = false) {
  const send = (update) => client.notify("session/update", { sessionId, update });
  async function stream(sessionUpdate, count) {
    const pieces = range(count).map((i) => `token ${i} `);
    for (const piece of replay ? [pieces.join("")] : pieces) await send({ sessionUpdate, content: text(piece) });
  }
  async function tool(toolCallId, title, kind, content, ask) {
    await send({ sessionUpdate: "tool_call", toolCallId, title, kind, locations: content && [{ path }] });
    if (ask && !replay) {
      const options = [
        { optionId: "allow", name: "Allow", kind: "allow_once" },
        { optionId: "reject", name: "Reject", kind: "reject_once" },
      ];
      await client.request("session/request_permission", { sessionId, toolCall: { toolCallId, title, kind }, options });
    }
    await send({ sessionUpdate: "tool_call_update", toolCallId, status: "completed", content });
  }
  const diff = (n, ask) =>
    tool(`edit${n}`, "Edit handlers.py", "edit", [{ type: "diff", path, oldText: OLD, newText: edited(n) }], ask);
  return {
    chunks: (n) => send({ sessionUpdate: "agent_message_chunk", content: text(`token ${n} `) }),
    diff,
    permission: (n) => tool(`run${n}`, "Run the tests", "execute", undefined, true),
    async step(n) {
      await stream("agent_thought_chunk", 10);
      await send({ sessionUpdate: "plan", entries: PLAN.map(([content, status]) => ({ content, priority: "medium", status })) });
      await tool(`read${n}`, "Read handlers.py", "read", [{ type: "content", content: text(OLD.slice(0, 2000)) }]);
      await diff(n, true);
      await stream("agent_message_chunk", 20);
      await send({ sessionUpdate: "usage_update", used: n, size: 200000 });
    },
  };
}

function serve() {
  let sessions = 0;
  acp
    .agent({ name: "benchmark" })
    .onRequest("initialize", () => ({ protocolVersion: 1, agentCapabilities: { loadSession: true } }))
    .onRequest("session/new", () => ({ sessionId: `s${++sessions}` }))
    .onRequest("session/load", async ({ params: { sessionId }, client }) => {
      const { step } = work(client, sessionId, true);
      for (let n = 0; n < Number(sessionId); n++) await step(n);
      return {};
    })
    .onRequest("session/prompt", async ({ params, client }) => {
      const [kind, count] = params.prompt[0].text.split(" ");
      const once = work(client, params.sessionId)[kind];
      for (let n = 0; n < Number(count); n++) await once(n);
      return { stopReason: "end_turn" };
    })
    .connect(lines(process.stdout, process.stdin));
}

async function drive(program, args) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  let chunks, calls;
  async function carryOut(agent, sessionId, kind, count) {
    if (kind === "sessions") {
      const ids = new Set();
      for (let n = 0; n < count; n++) ids.add((await agent.request("session/new", { cwd: "/", mcpServers: [] })).sessionId);
      return ids.size;
    }
    if (kind === "resume") {
      await agent.request("session/load", { sessionId: String(count), cwd: "/", mcpServers: [] });
    } else {
      for (const prompt of kind === "short" ? Array(count).fill("chunks 3") : [`${kind} ${count}`]) {
        await agent.request("session/prompt", { sessionId, prompt: [text(prompt)] });
      }
    }
    const each = { short: 3, step: 2, resume: 2, recorded: 4 }[kind] ?? 1;
    const seen = () => Math.floor((kind === "short" || kind === "chunks" ? chunks : calls) / each);
    while (seen() < count) await new Promise(setImmediate);
    return seen();
  }
  await acp
    .client({ name: "benchmark" })
    .onNotification("session/update", ({ params: { update } }) => {
      chunks += update.sessionUpdate === "agent_message_chunk";
      calls += update.status === "completed";
    })
    .onRequest("session/request_permission", ({ params }) => ({
      outcome: { outcome: "selected", optionId: params.options[0].optionId },
    }))
    .connectWith(lines(child.stdin, child.stdout), async (agent) => {
      await agent.request("initialize", { protocolVersion: 1 });
      for await (const line of createInterface({ input: process.stdin })) {
        const { kind, count } = JSON.parse(line);
        const { sessionId } = await agent.request("session/new", { cwd: "/", mcpServers: [] });
        chunks = calls = 0;
        const start = performance.now();
        const seen = await carryOut(agent, sessionId, kind, count);
        console.log(`${(performance.now() - start) / 1000} ${seen}`);
      }
    });
  child.kill();
}

const [program, ...args] = process.argv.slice(2);
await (program ? drive(program, args) : serve());
