"""Chat memory that replaces the older turns of a long conversation with a summary."""

import asyncio
import hashlib
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.threads import call_plugin
from tramai.core import logs
from tramai.core.checks import a_type, check_number
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.messages import Message, split_turns
from tramai.core.protocols.memory import TIME_TO_LOAD, ChatMemory
from tramai.core.results import Result
from tramai.core.tokens import ESTIMATOR, message_tokens
from tramai.service.options import CURRENT, applied
from tramai_memory.window import Window, flat

_VERSION = 1
# The engine escapes each `%` of an id or a namespace, so none of its keys starts like this.
_KEY = "%summary:"
_MARKS = 50
_HEADING, _REPLY = "Summary of our conversation so far:\n", "Understood."


@dataclass(frozen=True, slots=True)
class _Summary:
    """It covers the transcript's first `count` messages. `marks` are digests of the last of those."""

    text: str = ""
    count: int = 0
    marks: Sequence[str] = ()

    @property
    def messages(self) -> list[Message]:
        """A turn of its own. As a system message, a user's words in it would gain authority."""
        return [Message("user", _HEADING + self.text), Message("assistant", _REPLY)] if self.text else []

    def end_in(self, transcript: Sequence[Message]) -> int:
        """Where the covered messages end, which is earlier once a store has dropped its oldest. Else 0."""
        for end in range(min(self.count, len(transcript)), 0, -1):
            pairs = zip(reversed(self.marks), range(end - 1, -1, -1), strict=False)
            if all(mark == _mark(transcript[at]) for mark, at in pairs):
                return end
        return 0


class SummaryChatMemory:
    """Shows the model a summary and the newest turns, while `store` keeps the whole transcript.

    Past `max_tokens`, the older half of the window is folded into the summary. So the start of the prompt
    stays the same for many turns, which a vendor's prompt cache needs.

    Example:
        memory = SummaryChatMemory(SqliteChatMemory("chat.db"), notes.summarise, max_tokens=8000)

    Args:
        store: Any chat memory. Its own window plays no part, and it stays yours to close.
        summarise: A plain or async function, or a service's method. It gets the earlier summary and the
            turns to fold in as a list of messages, and returns the new summary. If it fails, the call
            goes on with the newest turns that fit, and a later turn tries again.
        max_tokens: The estimated size of the window, summary included.

    Raises:
        ConfigurationError: An argument is of the wrong kind.
    """

    _calls_models = True  # so the engine counts those calls as part of the one that loads

    def __init__(
        self,
        store: ChatMemory,
        summarise: Callable[[list[Message]], str | Result[str] | Awaitable[str | Result[str]]],
        *,
        max_tokens: int = 8000,
    ) -> None:
        if not all(callable(getattr(store, name, None)) for name in ("load", "append", "clear")):
            raise ConfigurationError(
                f"store must be a chat memory, such as SqliteChatMemory(path), not {a_type(type(store))}."
            )
        if not callable(summarise):
            raise ConfigurationError(
                f"summarise must be a function from messages to text, not {summarise!r}."
            )
        check_number("max_tokens", max_tokens, whole=True)
        self._store, self._summarise, self._max_tokens = store, summarise, max_tokens

    async def load(self, id: str) -> list[Message]:
        """The summary, and the turns after it. If they have outgrown the window, it first summarises.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            ConfigurationError: The id starts with `%summary:`, which no key of the engine's does.
            StoreError: The wrapped store failed, or the summary is from a newer release.
        """
        options = CURRENT.get()
        with applied(options.inherited(options.deadline_at)):
            return await self._load_within(id, TIME_TO_LOAD.get())

    async def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first, with no summary.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            ConfigurationError: The id starts with `%summary:`, which no key of the engine's does.
            StoreError: The wrapped store failed.
        """
        return list(await call_store(getattr(self._store, "history", self._store.load), _checked(id)))

    async def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
            messages: The prompt, any tool calls with their results, and the answer.

        Raises:
            ConfigurationError: The id starts with `%summary:`, which no key of the engine's does.
            StoreError: The wrapped store failed.
        """
        await call_store(self._store.append, _checked(id), messages)

    async def clear(self, id: str) -> None:
        """Delete the conversation and its summary.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            ConfigurationError: The id starts with `%summary:`, which no key of the engine's does.
            StoreError: The wrapped store failed.
        """
        await call_store(self._store.clear, _checked(id))
        await call_store(self._store.clear, _KEY + id)

    async def _load_within(self, id: str, seconds: float) -> list[Message]:
        """Summarising stops after `seconds`, so that a slow `summarise` leaves the call its time."""
        summary = _read(await call_store(self._store.load, _KEY + id))
        transcript = await self.history(id)
        covered = summary.end_in(transcript)
        summary = summary if covered else _Summary()  # its conversation has expired, and this is a new one
        turns = split_turns(transcript[covered:])
        if message_tokens(flat(turns)) > self._room(summary):
            kept = len(_newest(turns, self._room(summary) // 2))
            try:
                async with asyncio.timeout(None if seconds == math.inf else seconds):
                    for batch in _batches(turns[:-kept], self._max_tokens):
                        covered += len(messages := flat(batch))
                        summary = await self._fold(id, summary, messages, transcript[:covered])
                        del turns[: len(batch)]
            except Exception as error:
                logs.log(logs.WARNING, "tramai.summary_failed", exc_info=error)
        return [*summary.messages, *flat(_newest(turns, self._room(summary)))]

    def _room(self, summary: _Summary) -> int:
        """The tokens left for turns. A summary that is too long does not take them all."""
        return max(self._max_tokens - message_tokens(summary.messages), self._max_tokens // 2)

    async def _fold(self, id: str, earlier: _Summary, new: list[Message], covered: list[Message]) -> _Summary:
        text = await call_plugin(self._summarise, [*earlier.messages, *new])
        text = text.value if isinstance(text, Result) else text
        if not isinstance(text, str) or not text.strip():
            raise ConfigurationError(
                f"summarise must return text that is not empty; it gave {a_type(type(text))}."
            )
        summary = _Summary(text, len(covered), [_mark(each) for each in covered[-_MARKS:]])
        header = json.dumps({"version": _VERSION, "count": summary.count, "marks": summary.marks})
        await call_store(self._store.append, _KEY + id, [Message("user", header), Message("assistant", text)])
        if not summary.end_in(await self.history(id)):  # the conversation was deleted meanwhile
            await call_store(self._store.clear, _KEY + id)
        return summary


def _read(stored: Sequence[Message]) -> _Summary:
    """The newest summary. A damaged one counts as none, since the transcript can give another."""
    try:
        header = json.loads(stored[-2].content)
    except (IndexError, ValueError):
        header = None
    match header:
        case {"version": int(version)} if version > _VERSION:
            raise StoreError(
                f"This conversation's summary has the newer version {version}, and this release reads "
                f"version {_VERSION}. Upgrade tramai."
            )
        case {"version": 1, "count": int(count), "marks": [_, *_] as marks}:
            return _Summary(stored[-1].content, count, marks)
    return _Summary()


def _mark(message: Message) -> str:
    return hashlib.sha256(f"{message.role}:{message.content}".encode(errors="replace")).hexdigest()[:8]


def _newest(turns: list[list[Message]], tokens: int) -> list[Sequence[Message]]:
    """Counted as they are when a summary is due, or turns could leave the window without one."""
    return Window(2**62, max(tokens, 1), ESTIMATOR).select(reversed(turns))


def _batches(turns: list[list[Message]], most: int) -> list[list[list[Message]]]:
    """A backlog, as after failures, is folded in parts that the summariser's own model can take."""
    batches: list[list[list[Message]]] = []
    tokens = most
    for turn in turns:
        tokens += (size := message_tokens(turn))
        if tokens > most:
            batches.append([])
            tokens = size
        batches[-1].append(turn)
    return batches


def _checked(id: str) -> str:
    if id.startswith(_KEY):
        raise ConfigurationError(f"An id that starts with {_KEY!r} is kept for summaries. Choose another.")
    return id
