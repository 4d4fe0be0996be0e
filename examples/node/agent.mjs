// Asks the gateway before each tool call. It needs Node.js 18 or later, and no packages:
//   export SUPPORT_BOT_TOKEN=$(openssl rand -hex 24)
//   shutgate serve &
//   node agent.mjs
const gateway = process.env.SHUTGATE_URL ?? "http://127.0.0.1:8750";

/** Wraps a tool so that it runs only after an allow, and on the very arguments that were judged. */
function guarded(tool, run) {
  return async (args) => {
    const body = JSON.stringify({
      subject: { type: "agent", id: "support-bot" }, // AuthZEN asks for it; the gateway goes by the token
      action: { name: "call", properties: { arguments: args } },
      resource: { type: "tool", id: tool },
    });
    const response = await fetch(`${gateway}/access/v1/evaluation`, {
      method: "POST",
      headers: { Authorization: `Bearer ${process.env.SUPPORT_BOT_TOKEN}`, "Content-Type": "application/json" },
      body,
    });
    if (!response.ok) throw new Error(await response.text());
    const { decision, context } = await response.json();
    if (decision !== true) return `${context.outcome} (${context.reason}): ${context.detail}`;
    return run(JSON.parse(body).action.properties.arguments);
  };
}

const refund = guarded("refund.create", ({ order_id, amount }) => `refunded ${amount} on ${order_id}`);

for (const amount of [40, 150, 5000]) console.log(await refund({ order_id: "ord_1", amount }));
