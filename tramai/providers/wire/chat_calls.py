"""Puts streamed Chat Completions tool calls together.

By the format, `index` tells calls apart. Real servers give every call index 0 or none, leave ids out or
reuse them, and repeat the name in each fragment, so the id, the name and the arguments are heeded too.
"""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from tramai.providers.wire.common import Json


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None
    named_again: bool = False

    def is_whole(self) -> bool:
        if not (self.arguments and self.arguments[-1].rstrip()[-1:] in ("}", "")):
            return False
        try:
            from_json("".join(self.arguments))
        except ValueError:
            return False
        return True


class CallFragments:
    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Any, _PartialCall] = {}  # under None, the latest call
        self._by_id: dict[tuple[Any, str], _PartialCall] = {}

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, id, name = fragment.get("index"), fragment.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments).decode()

        call = self._by_id.get((index, id)) or self._by_index.get(index)
        if call is None and not (id or name or arguments):
            call = self._by_index.get(None)  # Gemini sends a signature in a fragment of its own.
        if call is None or (name and call.name and (name != call.name or (id and call.id and id != call.id))):
            call = self._begin(_PartialCall())
        elif call.name:
            call.named_again = call.named_again or bool(name)
            if call.named_again and arguments.lstrip().startswith("{") and call.is_whole():
                call = self._begin(_PartialCall(name=call.name))

        call.id, call.name = call.id or id, call.name or name
        call.extra = fragment.get("extra_content") or call.extra
        if arguments:
            call.arguments.append(arguments)
        if id:
            self._by_id[index, id] = call
        if id or name or arguments or not call.name:
            self._by_index[index] = self._by_index[None] = call

    def whole(self) -> list[Json]:
        """The calls as a reply that is not streamed would have them."""
        return [
            {
                "id": call.id,
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
                "extra_content": call.extra,
            }
            for call in self._calls
            if call.name or call.arguments
        ]

    def _begin(self, call: _PartialCall) -> _PartialCall:
        self._calls.append(call)
        return call
