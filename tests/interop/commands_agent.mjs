// An agent on the official TypeScript SDK: it streams, asks permission, and reads a file through the client.
import { Readable, Writable } from "node:stream";
import { acp } from "./sdk.mjs";

let cwd;

acp
  .agent({ name: "behind-the-commands" })
  .onRequest("initialize", () => ({ protocolVersion: 1 }))
  .onRequest("session/new", ({ params }) => ((cwd = params.cwd), { sessionId: "s1" }))
  .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client }) => {
    const say = (text) =>
      client.notify("session/update", {
        sessionId,
        update: { sessionUpdate: "agent_message_chunk", content: { type: "text", text } },
      });
    await say(`heard ${prompt[0].text}; `);
    const { outcome } = await client.request("session/request_permission", {
      sessionId,
      toolCall: { toolCallId: "t1", title: "Read the note", kind: "read" },
      options: [
        { optionId: "yes", name: "Allow", kind: "allow_once" },
        { optionId: "no", name: "Reject", kind: "reject_once" },
      ],
    });
    const { content } = await client.request("fs/read_text_file", { sessionId, path: `${cwd}/note.txt` });
    await say(`chose ${outcome.optionId}; read ${content}`);
    return { stopReason: "end_turn" };
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
