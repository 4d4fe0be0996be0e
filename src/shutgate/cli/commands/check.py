import time

from shutgate.cli.invocation import FINDING, Invocation, command
from shutgate.cli.output import emit, say
from shutgate.policy.expectations import failed_tests


@command
def check(invocation: Invocation) -> int:
    """Find errors in the policy, and run its tests."""
    policy = invocation.policy()
    problems = sorted([*policy.dangling(), *failed_tests(policy, time.time())])
    if invocation.json:
        emit({"ok": not problems, "problems": problems, "tests": len(policy.rules.tests)})
    else:
        for problem in problems:
            say(str(problem), fg="red")
        if not problems:
            say(f"{invocation.policy_path} is valid, and its {len(policy.rules.tests)} tests pass.", fg="green")
    return FINDING if problems else 0
