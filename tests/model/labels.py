"""The model of labels, `seen_in` and tickets, from docs/labels.md."""

import json
import re
import string
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tests.model.values import equal, exact, is_number, listed

DOORS = ["reply", "hook", "library", "relay"]  # in the order that a call passes them
TICKET_SECONDS = 300


@dataclass
class Memory:
    """What the gate keeps of one run."""

    labels: set = field(default_factory=set)
    requests: list = field(default_factory=list)
    results: dict = field(default_factory=lambda: defaultdict(list))  # the values of each source
    sent: set = field(default_factory=set)  # the words in the arguments of its calls, since it has had a label
    sent_unwatched: bool = False  # it made such a call while no `seen_in` named a result

    def has_seen(self, source, value):
        if source == "request":
            return any(stands_in(request, value) for request in self.requests)
        return any(equal(value, each) for each in self.results[name_of(source)])

    def take_sent(self, other):
        self.sent |= other.sent
        self.sent_unwatched |= other.sent_unwatched

    def note_result(self, source, result):
        for value in values_at(result, source["field"].split("."), source.get("where", {})):
            if not self.sent_unwatched and not (self.sent and words_in(value) <= self.sent):
                self.results[name_of(source)].append(value)


@dataclass(eq=False)
class Ticket:
    caller: tuple
    tool: str
    args: dict
    door: str
    ends: float
    counters: set
    approval: int | None
    labels_held: set
    labels_taken: set  # each with the run that took it
    approvers: list = ()  # what each grant that the approval satisfied asks for


def brings(label, tool):
    sources = label.get("from", [])
    if type(sources) is dict:
        return tool not in sources["all_but"]
    return any(fnmatchcase(tool, pattern) for pattern in listed(sources))


def stands_in(request, value):
    """Whether the value stands in the request as whole words, but for the punctuation around them."""
    words = request.split()
    if is_number(value):
        numbers = [word.strip(string.punctuation) for word in words]
        return any(each.isdigit() and exact(each) == exact(value) for each in numbers)

    def is_spelt(wanted, word):
        before, found, after = word.partition(wanted) if wanted else ("", "", "")
        return bool(found) and not (before + after).strip(string.punctuation)

    wanted = value.split(" ")
    starts = range(len(words) - len(wanted) + 1)
    return any(all(map(is_spelt, wanted, words[start:])) for start in starts)


def name_of(source):
    return json.dumps(source, sort_keys=True)


def values_at(value, names, where):
    if type(value) is list:
        return [found for item in value for found in values_at(item, names, where)]
    if names and type(value) is not dict:
        return []
    if names:
        is_wanted = len(names) > 1 or all(equal(value.get(name), where[name]) for name in where)
        return values_at(value.get(names[0]), names[1:], where) if is_wanted else []
    return [value] if type(value) is str or is_number(value) else []


def words_in(value):
    """The runs of letters and digits in a value, at any depth."""
    if type(value) is dict:
        return words_in([*value, *value.values()])
    if type(value) is list:
        return set().union(*map(words_in, value))
    if is_number(value):
        value = f"{exact(value).normalize():f}"
    return set(re.findall(r"[^\W_]+", value.casefold())) if type(value) is str else set()


def written_under(key, data):
    """Every value that stands under this key, at any depth of a policy."""
    if type(data) is dict:
        own = [data[key]] if key in data else []
        return own + written_under(key, list(data.values()))
    return [found for item in data for found in written_under(key, item)] if type(data) is list else []


def result_sources(*written):
    """The fields of results that a `seen_in` names, in a policy or in runs."""
    sources = [each for sources in written_under("seen_in", list(written)) for each in listed(sources)]
    return [each for each in sources if each != "request"]


def who_approves(grant):
    return set(grant.keys.get("approvers", ["anyone"])), grant.keys.get("approvals", 1)
