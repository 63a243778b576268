"""What is measured, on which clients, and the targets."""

from dataclasses import dataclass

from benchmarks.calls.workload import CROWD

RELEASED_COMMIT = "d391403"

# A client's name is that of its module in clients/.
CLIENTS = {
    "aiohttp": "raw aiohttp",
    "httpx": "bare httpx",
    "tramai": "tramai",
    "released": "first release",
    "baml": "BAML",
    "openai": "openai SDK",
    "instructor": "instructor",
    "pydantic_ai": "pydantic-ai",
    "litellm": "LiteLLM",
}


@dataclass(frozen=True)
class Case:
    """A client without `method` sits the case out. One run of it does `units` units of work."""

    title: str
    unit: str
    method: str
    kind: str
    units: int = 1
    paced: bool = False
    warm_up: str | None = None  # a shorter case that runs the same code
    share: float = 0.1  # seconds a round that a client may use on average


CASES = {
    "text": Case("Text call", "µs", "text", "text"),
    "structured": Case("Structured call", "µs", "structured", "invoice"),
    "stream": Case("Stream chunk", "µs", "stream", "long", units=500),
    "crowd": Case("A call at 1,000 in flight", "µs", "text", "held", units=CROWD, warm_up="text", share=0.45),
    "blocking": Case("Blocking call", "µs", "blocking", "text"),
    "stream-paced": Case(
        "Stream chunk, paced", "µs", "stream", "long", units=500, paced=True, warm_up="stream"
    ),
    "partial-2kb": Case("Partial, 2 KB", "ms", "partial", "2kb"),
    "partial-20kb": Case("Partial, 20 KB", "ms", "partial", "20kb", warm_up="partial-2kb"),
    "partial-2kb-paced": Case(
        "Partial, 2 KB, paced", "ms", "partial", "2kb", paced=True, warm_up="partial-2kb"
    ),
    "import": Case("Import and first call", "ms", "text", "text", share=0.25),
}
MEMORY = "memory"
BATCH_SIZES = (10_000, 100_000)


@dataclass(frozen=True)
class Target:
    """tramai's figure in `case` is at most `limit` times that of `client` (in `other_case`, if given)."""

    case: str
    client: str
    limit: float
    other_case: str | None = None


TARGETS = [
    *(
        Target(case, "baml", 1.0)
        for case in ("text", "structured", "blocking", "crowd", "stream", "stream-paced")
    ),
    Target("partial-20kb", "baml", 0.15),
    Target("partial-20kb", "tramai", 12, "partial-2kb"),  # "about ten times"
    Target("import", "httpx", 1.25),
    *(Target(case, "released", 1.05) for case in CASES),
]
MEMORY_LIMIT = 1.05  # "flat"
