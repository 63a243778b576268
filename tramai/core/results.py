"""What a call gives back beside its value."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast, get_args, get_origin, get_type_hints

from tramai.core.messages import Citation, FinishReason, Message, ToolCall, neutral
from tramai.core.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Deferred(Generic[T]):
    """A field that may be given as a function, which runs when the field is first read.

    Prices are slow to load, and most callers never ask. A field left as `...` reads as the field `like`.
    """

    def __init__(self, default: Any, like: str = "") -> None:
        self._default, self._like = default, like

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, report: object, owner: type | None = None) -> T:
        if report is None:
            return cast(T, self._default)
        value = vars(report).get(self._name, self._default)  # an old pickle lacks the newer fields
        if callable(value):
            value = vars(report)[self._name] = value()
        return cast(T, getattr(report, self._like) if value is ... else value)

    def __set__(self, report: object, value: T | Callable[[], T] | EllipsisType) -> None:
        vars(report)[self._name] = value


@dataclass(frozen=True)
class CallReport:
    """How a call went. A `Result`, a stream and every error of a call have one as `.report`.

    Attributes:
        usage: The tokens of this call's own requests, failed attempts included.
        cost: Their price in US dollars, or `None` if it is unknown.
        route: The "provider:model" of the last attempt, or "learned" for a tuning's answer.
        attempts: How many requests were sent.
        tool_calls: The tools that ran.
        finish_reason: How the last reply ended.
        cached: Whether the answer came from the cache, or from another call's request.
        duration: In seconds.
        error: What ended the call, if it failed or was cancelled.
        call_id: The id that hooks and log lines have for this call.
        request_id: The vendor's id of the last reply.
        model: The vendor's name of the model that wrote it.
        total_usage: `usage`, with the calls made inside its tools and its parts before a pause.
        total_cost: Likewise for `cost`.
    """

    usage: Usage = NO_USAGE
    cost: _Deferred[float | None] = _Deferred(None)
    _: KW_ONLY
    route: str | None = None
    attempts: int = 0
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    cached: bool = False
    duration: float = 0.0
    error: BaseException | None = None
    call_id: _Deferred[str] = _Deferred("")
    request_id: str | None = None
    model: str | None = None
    total_usage: _Deferred[Usage] = _Deferred(..., like="usage")
    total_cost: _Deferred[float | None] = _Deferred(..., like="cost")

    @property
    def messages(self) -> list[Message]:
        """The turn as a memory would store it. It is in no `repr`, comparison or pickle."""
        return [neutral(each) for each in vars(self).get("_messages", ())]

    @property
    def citations(self) -> list[Citation]:
        """The sources that a vendor's own tools gave. They are in no `repr`, comparison or pickle."""
        return list(vars(self).get("_citations", ()))

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        """As data, a report is its fields apart from `error`, which a `Result` never has."""
        from pydantic_core import core_schema as core

        members = {
            name: core.typed_dict_field(
                handler.generate_schema(get_args(hint)[0] if get_origin(hint) is _Deferred else hint),
                required=False,
            )
            for name, hint in get_type_hints(cls).items()
            if name not in ("_", "error")
        }
        data = core.typed_dict_schema(members)
        made = core.no_info_after_validator_function(lambda values: cls(**values), data)
        return core.json_or_python_schema(
            made,
            core.union_schema([core.is_instance_schema(cls), made]),
            serialization=core.plain_serializer_function_ser_schema(
                lambda report: {name: getattr(report, name) for name in members}, return_schema=data
            ),
        )


def attach_turn(report: CallReport, messages: Sequence[Message], citations: Sequence[Citation]) -> None:
    """Text stays out of a report's fields, since programs log and store reports whole."""
    vars(report).update(_messages=messages, _citations=citations)


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """Declare a method as `-> Result[T]` to get its `value` together with the call's `report`."""

    value: T_co
    report: CallReport


@dataclass(frozen=True)
class Partial(Generic[T_co]):
    """A snapshot of a streamed value.

    Attributes:
        data: The JSON so far, as plain data. It has not been validated.
        value: The whole, valid answer on the last snapshot, and `None` before it.
    """

    data: Any
    value: T_co | None = None


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of streamed text.

    Attributes:
        text: The new piece alone. Join the pieces to get the text so far.
    """

    text: str


@dataclass(frozen=True, slots=True)
class Complete:
    """The end of a stream of chunks that succeeded, with its whole `text`, its `usage` and its `report`."""

    text: str
    usage: Usage
    report: CallReport


@dataclass(frozen=True, slots=True)
class StreamFailure:
    """The end of a stream of chunks that failed. `cause` is the error that another stream would raise."""

    cause: Exception


StreamChunk: TypeAlias = Token | Complete | StreamFailure
