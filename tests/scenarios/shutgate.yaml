policy:
  allowlist:
    - shop.kb_read
    - shop.browser_run
    - shop.old_export: {expires: 2020-01-01}
roles:
  support:
    allowlist:
      - shop.lookup:
          args:
            order_id: any
            account: {same_as: tenant}
            fail: any
    writes:
      - shop.refund:
          args:
            order_id: {matches: "ord_[0-9]+"}
            amount: {min: 0.01, max: 1000}
            currency: [USD, EUR]
          auto:
            amount: {max: 100}
          limits:
            - {calls: 1, per: args.order_id}
          log: [order_id]
      - shop.reship:
          auto: true
          after: {tool: shop.lookup, same: [order_id]}
agents:
  support-bot:
    roles: [support]
    tenants: [acme, globex]
    token: env:SUPPORT_BOT_TOKEN
servers:
  shop:
    command: [the-shop]
incident_blocklist:
  - shop.browser_run
