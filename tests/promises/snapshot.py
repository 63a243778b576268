"""Compares the public surface with its snapshot, and refreshes that."""

import argparse
import ast
import sys
from pathlib import Path

from tests.promises.surface import read_surface

SNAPSHOT = Path(__file__).with_name("surface.txt")
_HEADER = "# What tramai promises to keep. Written by `scripts/promises surface`.\n"


def load(path=SNAPSHOT):
    lines = path.read_text(encoding="utf-8").splitlines()
    return dict(line.split(": ", 1) for line in lines if not line.startswith("#"))


def breaks(old, new):
    """A line for each change that may break a program written for `old`."""
    return [
        f"{name}: {problem}"
        for name, fact in old.items()
        for problem in (_problems(fact, new[name]) if name in new else ["removed"])
    ]


def _problems(old, new):
    if old == new or (old, new) == ("read-only", "attribute"):
        return []
    (old_kind, is_function, before), (new_kind, _, after) = old.partition("def("), new.partition("def(")
    if not is_function or old_kind != new_kind or not after or old_kind.startswith("hook"):
        return [f"was `{old}`, and is `{new}`"]
    return list(_call_problems(_Parameters(before), _Parameters(after)))


class _Parameters:
    def __init__(self, text):
        parsed = ast.parse(f"def f({text}: pass").body[0].args
        self.positions = [each.arg for each in parsed.posonlyargs + parsed.args]
        self.keywords = [each.arg for each in parsed.args + parsed.kwonlyargs]
        self.rest = {"*": parsed.vararg, "**": parsed.kwarg}
        defaults = [None] * (len(self.positions) - len(parsed.defaults)) + parsed.defaults
        names = self.positions + [each.arg for each in parsed.kwonlyargs]
        self.defaults = {
            name: default and ast.unparse(default)
            for name, default in zip(names, defaults + parsed.kw_defaults, strict=True)
        }


def _call_problems(old, new):
    # The name of a parameter that is only positional is no promise.
    moved_to = dict(zip(old.positions, new.positions, strict=False))
    successors = {name: name if name in old.keywords else moved_to.get(name) for name in old.defaults}
    for name, successor in successors.items():
        if successor not in new.defaults:
            yield f"{name} was removed"
        elif name in old.keywords and name not in new.keywords:
            yield f"{name} can no longer be given by keyword"
        elif name in old.positions and (
            moved_to.get(name) != successor or (successor != name and name in new.positions)
        ):
            yield f"{name} lost its position"
        elif old.defaults[name] not in (None, new.defaults[successor]):
            now = new.defaults[successor] or "gone"
            yield f"the default of {name} was {old.defaults[name]}, and is {now}"
    for name, default in new.defaults.items():
        if default is None and name not in successors.values():
            yield f"{name} is new and required"
    for stars, rest in old.rest.items():
        if rest and not new.rest[stars]:
            yield f"{stars}{rest.arg} was removed"
    if old.rest["*"] and len(new.positions) > len(old.positions):
        yield f"{new.positions[-1]} takes a value from *{old.rest['*'].arg}"


def refresh(facts, path=SNAPSHOT, *, force=False):
    if not force and path.exists() and (problems := breaks(load(path), facts)):
        sys.exit(
            "\n".join([*problems, "These changes break users, so nothing was written. --force accepts them."])
        )
    lines = [f"{name}: {fact}\n" for name, fact in sorted(facts.items())]
    path.write_text(_HEADER + "".join(lines), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/promises surface", description=__doc__)
    parser.add_argument("--force", action="store_true", help="accept removals and incompatible changes")
    force = parser.parse_args().force
    refresh(read_surface(), force=force)
