"""The difference between two pieces of JSON data, so that a checkpoint grows with what is new in its turn."""

from typing import Any

Change = dict[str, Any]


def change(old: Any, new: Any) -> Change:
    if isinstance(old, list) and isinstance(new, list):
        pairs = enumerate(zip(old, new, strict=False))
        kept = next((position for position, (a, b) in pairs if a != b), min(len(old), len(new)))
        return {"keep": kept, "add": new[kept:]}
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        changed = (key for key in new if key not in old or old[key] != new[key])
        return {"merge": {key: change(old.get(key), new[key]) for key in changed}}
    return {"set": new}


def changed(old: Any, change: Change) -> Any:
    """`old` with `change` made. It is not itself altered."""
    if "keep" in change:
        return [*old[: change["keep"]], *change["add"]]
    if "merge" in change:
        return {**old, **{key: changed(old.get(key), each) for key, each in change["merge"].items()}}
    return change["set"]
