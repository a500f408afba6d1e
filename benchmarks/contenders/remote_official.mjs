// The official TypeScript SDK: `remote_official.mjs [URL]` is the client if given a URL, else a server.
import { dial, listen } from "../../tests/interop/remote_sdk.mjs";
import { drive, makeAgent } from "./official.mjs";

if (process.argv[2]) await drive(dial(process.argv[2]));
else listen(makeAgent);
