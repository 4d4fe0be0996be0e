// Uses the gateway through the official TypeScript client, and prints what it saw.
import { createRequire } from "node:module";

const [modules, url, mode] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } = createRequire(`${modules}/`)("@modelcontextprotocol/client");
const seen = { questions: [], progress: [] };
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: {} };
});
const headers = { Authorization: `Bearer ${process.env.TOKEN}` };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
seen.version = client.getNegotiatedProtocolVersion();
seen.tools = (await client.listTools()).tools.map((tool) => tool.name).sort();
await client.callTool({ name: "test_tool_with_progress" }, { onprogress: (p) => seen.progress.push(p.progress) });
seen.denied = (await client.callTool({ name: "test_simple_text" }))._meta["shutgate/decision"].reason;
seen.confirmed = JSON.parse((await client.callTool({ name: "introspect", arguments: { region: "eu" } })).content[0].text);
await client.close();
console.log(JSON.stringify(seen));
