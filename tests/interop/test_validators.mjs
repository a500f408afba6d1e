// Reads [definition, value] pairs on stdin, and writes what the TypeScript SDK's validator makes of each.
import { text } from "node:stream/consumers";

const [version, unstable] = process.argv[2].split("_");
const folder = `./node_modules/@agentclientprotocol/sdk/dist/${version}${unstable ? "/unstable" : ""}`;
const validators = await import(`${folder}/schema/zod.gen.js`);

const verdicts = JSON.parse(await text(process.stdin)).map(([name, value]) => {
  const { success, data } = validators[`z${name}`].safeParse(value);
  return success ? { read: data ?? null } : {};
});
process.stdout.write(JSON.stringify(verdicts));
