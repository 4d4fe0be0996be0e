roles:
  classifier:
    routes: [returns]

agents:
  nightly:
    roles: [classifier]
    token: env:NIGHTLY_TOKEN

providers:
  contracted:
    api: openai
    base_url: http://127.0.0.1:8761/v1
    secret: env:CONTRACTED_KEY
    prepaid: true

routes:
  returns:
    why: Customers' return reasons; covered by the processing agreement
    provider: contracted
    model: classifier-large
    max_output_tokens: 100
    price: {input: 10, output: 50}
    # No standby: when the money runs out, the job stops.

tests:
  - {route: returns, agent: nightly, expect: allow}
  - {route: trial, agent: nightly, expect: deny}
