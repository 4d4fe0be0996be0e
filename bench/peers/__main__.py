"""A worker: answers each `[method, *arguments]` line on standard input with a line of JSON from its `Trial`."""

import json
import os
import sys

from bench.peers.trial import Trial


def main() -> None:
    # Whatever a contender prints must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    trial = Trial(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(trial, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
