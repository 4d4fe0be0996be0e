policy:
  writes:
    - refund.create:
        args:
          order_id: {matches: "ord_[0-9]+"}
          amount: {min: 0.01, max: 1000}
        auto:
          amount: {max: 100}

agents:
  support-bot:
    token: env:SUPPORT_BOT_TOKEN
