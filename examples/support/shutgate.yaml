policy:
  default: deny
  allowlist:
    - kb.read
    - browser.run:
        args:
          url: {host: [tracking.example.com]}
    - refund.lookup:
        args:
          order_id: {matches: "ord_[0-9]+"}
        log: [order_id]
  writes:
    - refund.create:
        why: Damaged or late orders
        args:
          order_id: {matches: "ord_[0-9]+"}
          amount: {min: 0.01, max: 1000}
          currency: [USD, EUR]
        auto:
          amount: {max: 100}
        after: {tool: refund.lookup, same: [order_id]}
        limits:
          - {calls: 1, per: args.order_id}
        log: [order_id]

agents:
  support-bot:
    tenants: [acme]

tests:
  - {tool: kb.read, agent: support-bot, expect: allow}
  - {tool: ticket.close_bulk, agent: support-bot, expect: deny, reason: tool_not_allowed}
  - {tool: refund.create, agent: support-bot, args: {order_id: ord_1, amount: 450, currency: USD}, expect: approval_required}
  - {tool: refund.create, agent: support-bot, args: {order_id: ord_1, amount: 5000, currency: USD}, expect: deny}
