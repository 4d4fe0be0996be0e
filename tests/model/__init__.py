"""A reference model of the whole decision, which the real gate is compared with on seeded random histories.

The model is written from the docs, and imports nothing from the product.

    events.py       what can happen in a history
    conditions.py   the model of conditions on arguments
    paths.py        the model of conditions on paths
    commands.py     the model of `shell` and `sql`
    values.py       JSON values, as the model compares them
    grants.py       the model of what the policy and the lock grant to a caller
    counters.py     the model of limits
    labels.py       the model of labels, `seen_in` and tickets
    replies.py      the model of what `tool_calls: judge` makes of names, declared tools and results
    provider_tools.py  the model of the tools that a provider runs, as labels know them
    reference.py    the model of the decision, and of the state that it depends on
    samples.py      sample settings and values for each condition
    policies.py     random policies, locks and `only` lists
    histories.py    random events
    crowded.py      policies and events that dwell on limits which several grants share
    labelled.py     policies and events that dwell on labels and on several front doors
    judged.py       policies and events that dwell on judged replies, and on the tools that a provider runs
    driver.py       plays an event on the real gate

To add a condition, add a function to CHECKS in conditions.py and a row to SAMPLES in samples.py.

To add a check, put it in its place in `Reference.call`, and have policies.py or histories.py produce what it looks at.
The histories must reach every reason that the product has. A new kind of event needs a method in `Reference` and one
of the same name in `Driver`. `SHUTGATE_TEST_LONG=1` plays many more seeds.
"""
