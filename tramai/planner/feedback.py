"""What a run teaches the model that refines its plan: the judge's reason, and the checks that failed."""

import re
from collections.abc import Iterable, Sequence

from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.planner.endings import is_outside
from tramai.planner.plan import Plan
from tramai.planner.stages import position_of

MOST_RUNS = 5  # the latest of a plan, whose remarks the refiner is given
_MOST_REMARKS, _LONGEST = 10, 400
_QUOTE = 3  # words in a row
_WORD = re.compile(r"[\u3040-\u9fff]|\w+(?:[@.,:/-]\w+)*")
_IDENTIFIER = re.compile(r"[\d@]")


class FailedChecks:
    """Listens to a plan's run. `found` has each node's id with a reason why it was rejected."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.found: list[tuple[str, str]] = []

    def __call__(self, event: Event) -> None:
        if not (event.kind.startswith("step.") and event.data.get("failure")):
            return
        failure = Failure(**event.data["failure"])
        if failure.step_id[:1].isdigit() and not is_outside(failure):  # only a node's stage has a number
            check = self._plan.nodes[position_of(failure.step_id)].id, failure.message
            if check not in self.found:
                self.found.append(check)


def remarks(
    reason: str, checks: Sequence[tuple[str, str]], *, contents: Sequence[str], known: Sequence[str]
) -> list[dict[str, str]]:
    """They outlive the task, so what they quote of `contents` is cut, unless it is also in `known`."""
    made = [{"reason": reason}] if reason.strip() else []
    made += [{"node": node, "reason": text} for node, text in checks]
    if not made:
        return []
    secret = _phrases(contents) - _phrases(known)
    return [each | {"reason": _without(each["reason"][:_LONGEST], secret)} for each in made[:_MOST_REMARKS]]


def _phrases(texts: Iterable[str]) -> set[tuple[str, ...]]:
    """Each run of three words, each text of two, and each number or address."""
    phrases: set[tuple[str, ...]] = set()
    for text in texts:
        words = _WORD.findall(text.casefold())
        phrases.update(zip(*(words[start:] for start in range(_QUOTE)), strict=False))
        phrases.update((word,) for word in words if _IDENTIFIER.search(word))
        if 1 < len(words) < _QUOTE:
            phrases.add(tuple(words))
    return phrases


def _without(text: str, secret: set[tuple[str, ...]]) -> str:
    found = list(_WORD.finditer(text))
    words = [each[0].casefold() for each in found]
    hidden = {
        found[place].start()
        for start in range(len(words))
        for end in range(start + 1, min(start + _QUOTE, len(words)) + 1)
        if tuple(words[start:end]) in secret
        for place in range(start, end)
    }
    return re.sub(r"…(\s*…)+", "…", _WORD.sub(lambda word: "…" if word.start() in hidden else word[0], text))
