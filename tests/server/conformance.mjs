// Runs the conformance suite, which cannot send a token, through a relay that adds one and changes nothing else.
import { spawn } from "node:child_process";
import http from "node:http";

const [suite, address, ...words] = process.argv.slice(2);
const target = new URL(address);
const relay = http.createServer((asked, reply) => {
  const headers = [...asked.rawHeaders, "authorization", `Bearer ${process.env.TOKEN}`];
  const onward = http.request(target, { method: asked.method, headers, agent: false }, (answer) => {
    reply.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
    answer.on("error", () => reply.destroy()).pipe(reply);
  });
  onward.on("error", () => reply.destroy());
  reply.on("close", () => onward.destroy());
  asked.pipe(onward);
});
relay.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${relay.address().port}/mcp`;
  spawn(process.execPath, [suite, "server", "--url", url, ...words], { stdio: "inherit" }).on("exit", process.exit);
});
