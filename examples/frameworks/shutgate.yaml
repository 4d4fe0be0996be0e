policy:
  allowlist:
    - refund.lookup
  writes:
    - refund.create:
        args:
          order_id: {matches: "ord_[0-9]+"}
          amount: {min: 0.01, max: 1000}
        auto:
          amount: {max: 100}
        after: {tool: refund.lookup, same: [order_id]}
agents:
  support-bot: {}
