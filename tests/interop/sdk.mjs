// Lets programs outside this folder import the pinned TypeScript SDK.
export * as acp from "@agentclientprotocol/sdk";
