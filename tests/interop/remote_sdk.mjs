// The TypeScript SDK's remote transports, for the interop tests and the benchmark.
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createNodeHttpHandler, createNodeWebSocketUpgradeHandler } from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket, WebSocketServer } from "ws";

export const dial = (url) => (url.startsWith("ws") ? createWebSocketStream(url, { WebSocket }) : createHttpStream(url));

// Serves both transports on a free port, which it prints. SERVER_PEM names a key and certificate for TLS.
export function listen(createAgent) {
  const endpoint = new AcpServer({ createAgent });
  const pem = process.env.SERVER_PEM && readFileSync(process.env.SERVER_PEM);
  const handler = createNodeHttpHandler(endpoint);
  const server = pem ? https.createServer({ key: pem, cert: pem }, handler) : http.createServer(handler);
  server.on("upgrade", createNodeWebSocketUpgradeHandler(endpoint, new WebSocketServer({ noServer: true })));
  server.listen(0, "127.0.0.1", () => console.log(`${server.address().port}`));
}
