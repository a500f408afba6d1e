// MCP over ACP with the official TypeScript SDK: `mcp_peer.mjs agent VERSION`, or `mcp_peer.mjs client VERSION COMMAND...`.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";

const [role, asked, program, ...args] = process.argv.slice(2);
const protocolVersion = Number(asked);
const v1 = protocolVersion === 1;
const acp = await import(`@agentclientprotocol/sdk${v1 ? "" : "/experimental/v2"}/unstable`);
const info = { name: "official", version: "1" };
const stream = (output, input) => acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));

// It uses the client's server while it opens a session, and reports in the response's `_meta`.
function agent() {
  const mcp = new acp.McpOverAcpCaller({ clientInfo: info });
  const offer = v1 ? { agentCapabilities: { mcpCapabilities: { acp: true } } } : { info, capabilities: { session: { mcp: { acp: {} } } } };
  acp
    .agent(info)
    .onNotification("mcp/message", mcp.handleNotification)
    .onRequest("initialize", () => ({ protocolVersion, ...offer }))
    .onRequest("session/new", async ({ params, client }) => {
      const { serverId } = params.mcpServers.find(acp.isMcpServerAcp);
      const progress = [];
      const call = { name: "add", arguments: { a: 2, b: 3 }, _meta: { progressToken: "p" } };
      const onNotification = (news) => progress.push(news.params.progress);
      const _meta = {
        tools: (await mcp.request(client, serverId, "tools/list")).result.tools.map((tool) => tool.name),
        sum: (await mcp.request(client, serverId, "tools/call", call, { onNotification })).result.content[0].text,
        unknownMethod: (await mcp.request(client, serverId, "no/such")).error.code,
        unknownServer: await mcp.request(client, "other", "tools/list").catch((error) => error.code),
        progress,
      };
      return { sessionId: "s1", _meta };
    })
    .connect(stream(process.stdout, process.stdin));
}

// It gives the agent a server with one tool, and prints what the agent says of its result.
async function client() {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const provider = new acp.McpOverAcpProvider();
  const handler = ({ method, params, sessionId }) => {
    const results = {
      "server/discover": { supportedVersions: [acp.MCP_PROTOCOL_VERSION], capabilities: { tools: {} } },
      "tools/list": { tools: [{ name: "echo", inputSchema: { type: "object" } }] },
      "tools/call": { content: [{ type: "text", text: `${params.arguments?.text}, session named: ${Boolean(sessionId)}` }] },
    };
    return { result: { resultType: "complete", ttlMs: 0, cacheScope: "private", ...results[method] } };
  };
  let heard;
  const said = new Promise((resolve) => (heard = resolve));
  await acp
    .client(info)
    .onRequest("mcp/message", provider.handleRequest)
    .onNotification("session/update", ({ params: { update } }) => {
      if (update.sessionUpdate === "agent_message_chunk") heard(update.content.text);
    })
    .connectWith(stream(child.stdin, child.stdout), async (agent) => {
      await agent.request("initialize", { protocolVersion, info });
      const { declaration } = provider.registerServer(agent, { name: "theirs", handler });
      const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [declaration] });
      await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text: 'theirs__echo {"text": "hi"}' }] });
      console.log(await said);
    });
  child.stdin.end();
}

await { agent, client }[role]();
