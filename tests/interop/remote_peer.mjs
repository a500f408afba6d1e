// The official TypeScript SDK over its remote transports. It takes the same arguments as remote_peer.py, and does the same.
import { dial, listen } from "./remote_sdk.mjs";

const [protocolVersion, url] = [Number(process.argv[2]), process.argv[3]];
const first = protocolVersion === 1;
const acp = await import(`@agentclientprotocol/sdk${first ? "" : "/experimental/v2"}`);
const info = { name: "official", version: "1" };
const bringBack = first ? "session/load" : "session/resume";

function makeAgent() {
  const send = (client, sessionId, update) => client.notify("session/update", { sessionId, update });
  const say = (client, sessionId, text) =>
    send(client, sessionId, { sessionUpdate: "agent_message_chunk", messageId: "m", content: { type: "text", text } });
  const app = acp
    .agent({ name: "official" })
    .onRequest("initialize", () =>
      first ? { protocolVersion, agentCapabilities: { loadSession: true } } : { protocolVersion, info, capabilities: { session: {} } },
    )
    .onRequest("session/new", () => ({ sessionId: "new" }))
    .onRequest(bringBack, async ({ params, client }) => {
      for (let n = 0; n < 50; n++) await say(client, params.sessionId, `${n}`);
      if (!first) await send(client, params.sessionId, { sessionUpdate: "replay_complete" });
      return {};
    })
    .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client }) => {
      const options = [{ optionId: prompt[0].text, name: "Yes", kind: "allow_once" }];
      const subject = first ? { toolCall: { toolCallId: "t" } } : { title: "Go on?" };
      const { outcome } = await client.request("session/request_permission", { sessionId, options, ...subject });
      await say(client, sessionId, outcome.optionId);
      return first ? { stopReason: "end_turn" } : { messageId: "u" };
    });
  if (first) return app;
  return app
    .onRequest("session/list", () => ({ sessions: [] }))
    .onRequest("session/close", () => ({}))
    .onNotification("session/cancel", () => {});
}

if (url) {
  const said = [];
  const prompt = [{ type: "text", text: "één 🙂" }];
  const heard = async (count) => {
    while (said.length < count) await new Promise((resolve) => setTimeout(resolve, 5));
  };
  await acp
    .client({ name: "official" })
    .onNotification("session/update", ({ params: { update } }) => {
      if (update.sessionUpdate === "agent_message_chunk") said.push(update.content.text);
    })
    .onRequest("session/request_permission", ({ params }) => ({
      outcome: { outcome: "selected", optionId: params.options[0].optionId },
    }))
    .connectWith(dial(url), async (agent) => {
      await agent.request("initialize", { protocolVersion, info });
      const { sessionId } = await agent.request("session/new", { cwd: "/", mcpServers: [] });
      await agent.request("session/prompt", { sessionId, prompt });
      await agent.request(bringBack, { sessionId: "old", cwd: "/", mcpServers: [], ...(first ? {} : { replayFrom: { type: "start" } }) });
      await agent.request("session/prompt", { sessionId: "old", prompt });
      await heard(52);
      console.log(JSON.stringify(said));
    });
} else {
  listen(makeAgent);
}
