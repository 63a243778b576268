"""What the samples in formats/ hold, and the programs that wrote them.

Samples of old versions are read with these too. Add to this file, and change nothing in it.
"""

from typing import Protocol

from pydantic import BaseModel

import tramai
from tramai import Document, Image, Message, Result, ToolCall, TramaiEngine, ai_service, operation
from tramai.flow import END, START, Failure, Flow, Reject, RunBusyError, RunError, StageContext
from tramai.planner import PlanError, PlanTask
from tramai_structured import ParseError

NAMESPACE = "shop:1%"
ID = "order:7"
KEY = "shop%3A1%25:order%3A7"  # what a store is given for the two above
TEXT = 'é 語 🙂 "quoted"\n'

TURNS = [
    [
        Message(
            "user",
            TEXT,
            attachments=(
                Image.from_bytes(b"\x89PNG\r\n\x1a\n\0\xff", name="photo.png"),
                Document.from_url("https://example.com/terms.pdf"),
            ),
        ),
        Message(
            "assistant",
            "",
            tool_calls=(ToolCall("c1", "find", '{"order": 7}'), ToolCall("c2", "find", "{}")),
        ),
        Message("tool", "Sent.", tool_call_id="c1"),
        Message("tool", "No order given.", tool_call_id="c2", is_error=True),
        Message("assistant", "It was sent."),
    ],
    [Message("user", "Thanks."), Message("assistant", "You are welcome.")],
]

SESSION = {"version": 9, TEXT: [1, 2.5, True, None], "nested": {"text": TEXT}}


class Term(BaseModel):
    word: str
    senses: list[str]


TERM = Term(word="tram", senses=[TEXT])


@ai_service("Be brief.", model="small")
class Glossary(Protocol):
    @operation("Define {{ word }}.", cacheable=True, cache_ttl=None, temperature=0.5)
    async def define(self, word: str) -> Result[Term]: ...

    @operation("Use {{ word }} in a sentence.", cacheable=True, cache_ttl=None)
    async def use(self, word: str) -> Result[str]: ...


async def look_up(provider, **options):
    """The results of two fixed calls, whose replies are `TERM` and `TEXT`."""
    async with TramaiEngine(provider, **options) as engine:
        glossary = engine.create(Glossary)
        return await glossary.define("tram"), await glossary.use("tram")


class Verdict(BaseModel):
    ok: bool


def review():
    """A model call, a fork, a sub-flow, a note and a session before the pause. "fail" fails it."""
    flow, inner = Flow("review", input=str, output=str), Flow("shout", input=str, output=str)

    @inner.stage
    def upper(text: str) -> str:
        return text.upper()

    inner.route(START, to=upper)
    inner.route(upper, to=END)

    @flow.stage
    async def draft(word: str, glossary: Glossary, context: StageContext) -> list[str]:
        if word == "fail":
            raise ValueError("No such word.")
        context.session["word"] = word
        context.say("Drafting.")
        return [word, (await glossary.define(word)).value.word]

    @flow.stage
    def gather(words: list[str]) -> str:
        return " ".join(words)

    @flow.stage
    def publish(verdict: Verdict, context: StageContext) -> str:
        return f"{verdict.ok} {context.session['word']} {context.notes}"

    shout, approve = flow.include(inner), flow.pause("approve", input=str, output=Verdict)
    flow.route(START, to=draft)
    flow.route(draft, to=shout, each=lambda words: words, join=gather)
    flow.route(gather, to=approve, remember=lambda text: text)
    flow.route(approve, to=publish)
    flow.route(publish, to=END)
    return flow


DEFINITION = {
    "format": 1,
    "name": "support",
    "version": "2",
    "max_steps": 20,
    "input": {"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]},
    "output": {"type": "string"},
    "skills": {"tone": {"version": "2", "instructions": "Be kind."}},
    "stages": {
        "triage": {
            "prompt": "List the topics of: {{ message }}",
            "system": "Be brief.",
            "model": "small",
            "skills": ["tone"],
            "output": {"type": "array", "items": {"type": "string"}},
            "validate": {"op": "min_length", "value": 1},
            "retries": 1,
            "session": {"topics": "$"},
        },
        "file": {
            "flow": {"name": "filing", "stages": {"up": "upper"}, "routes": [{"from": "START", "to": "up"}]}
        },
        "approve": {"pause": True, "output": {"type": "boolean"}},
        "close": {"function": "upper", "timeout": 60},
    },
    "routes": [
        {"from": "START", "to": "triage"},
        {"from": "triage", "on_error": True, "to": "close", "send": "code"},
        {"from": "triage", "to": "file", "each": "$", "join": "approve", "limit": 2},
        {"from": "approve", "when": {"op": "eq", "value": True}, "to": "close", "send": "$session.topics.0"},
        {"from": "approve", "to": "close", "send": {"$value": "refused"}},
    ],
}


def upper(text: str) -> str:
    return text.upper()


STAGES = {"upper": upper}

TASK = PlanTask("Compare the offers.", {"a": "First offer.", "b": "Second offer."})
PLAN = {
    "nodes": [
        {"id": "read", "instruction": TEXT.strip(), "inputs": ["a", "b"], "criteria": "Both are read."},
        {"id": "pick", "instruction": "Pick one.", "inputs": ["read"], "criteria": "One is picked."},
    ]
}


def redactor():
    return tramai.Redactor(r"\d{4}", "[number]")


def picklable():
    """What users send between processes, or keep in a queue: every error, and the messages."""
    usage = tramai.Usage(3, 4, reasoning_tokens=1)
    report = tramai.CallReport(usage, 0.5, route="a:m", attempts=2, tool_calls=TURNS[0][1].tool_calls)
    failure = tramai.ProviderError("Busy.", status=503, retry_after=2, route="a:m", usage=usage)
    failure.report = report
    plain = """AllowanceExceededError CircuitOpenError ConfigurationError DeadlineExceededError RefusalError
        StoreError TokenBudgetExceededError ToolError ToolLoopError TramaiError TruncatedOutputError"""
    return [
        *TURNS,
        tramai.ModelRequest("m", TURNS[1], temperature=0.5),
        tramai.ModelResponse(TEXT, usage=usage),
        tramai.CallContext("Glossary", "define", call_id="1"),
        tramai.BatchOutcome(0, "tram", TEXT),
        Result(TEXT, report),
        Failure("timeout", "draft#1", TEXT),
        failure,
        tramai.StructuredOutputError(TEXT, 3, reason="Not JSON."),
        *(getattr(tramai, name)(TEXT) for name in plain.split()),
        PlanError(TEXT, run_id="first"),
        *(kind(TEXT) for kind in (ParseError, Reject, RunBusyError, RunError)),
    ]
