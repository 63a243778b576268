"""How vendors differ: one row each."""

from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import SplitResult

from tramai.core.protocols.provider import SchemaMode

_NEVER = r"(?!)"
ALWAYS = r""


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    """The defaults describe an unknown server that speaks Chat Completions. Patterns are for `re.match`."""

    name: str
    url: str = ""
    url_variable: str = ""
    hosts: tuple[str, ...] = ()  # with their subdomains
    path: str = ""  # added to a URL that has none
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    key_is_bearer: bool = True
    key_headers: tuple[str, ...] = ()  # that carry the key as it is
    header_variables: tuple[tuple[str, str], ...] = ()
    api: str = "chat"
    has_responses_too: bool = False  # for the requests that its Chat Completions refuses
    may_be_llama_server: bool = False
    start_hint: str = "Check the address and the network."
    not_found_hint: str = ""

    schema: SchemaMode | None = None
    schema_with_tools: bool = False  # a server that masks tokens to fit a schema cannot call a tool
    models_without_schema: str = _NEVER
    is_openai: bool = False  # so a model's name tells whether it refuses a temperature
    levels: str = ""  # whose levels of reasoning it takes, if not those of `name`

    # Chat Completions only.
    models_with_completion_tokens: str = _NEVER  # these take max_completion_tokens, the rest max_tokens
    call_ids: str = r".+"
    stream_options: bool = True
    reasoning_field: Literal["reasoning_effort", "reasoning", "chat_template_kwargs"] = "reasoning_effort"
    models_with_cache_marks: str = _NEVER
    pdf_as_image: bool = False
    json_object: bool = False
    document_urls: bool = True
    needs_reasoning_content: bool = False
    needs_thought_signature: bool = False


OPENAI = Vendor(
    name="openai",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    hosts=("api.openai.com",),
    path="/v1",
    key_variables=("OPENAI_API_KEY",),
    header_variables=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
    api="responses",
    is_openai=True,
    schema=SchemaMode("openai"),
    schema_with_tools=True,
    models_without_schema=r"ft:|gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05-13",
    models_with_completion_tokens=ALWAYS,
    call_ids=r".{1,40}",
    document_urls=False,
)
AZURE = replace(
    OPENAI,
    name="azure",
    url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
    path="/openai/v1",
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    header_variables=(),
    api="chat",
    has_responses_too=True,
    models_with_completion_tokens=r"(?i)(?!.*stral)",  # all but Mistral, Codestral and their kin
)
GEMINI = Vendor(
    name="gemini",
    url="https://generativelanguage.googleapis.com/v1beta/openai",
    hosts=("generativelanguage.googleapis.com",),
    path="/v1beta/openai",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    schema=SchemaMode("openai", in_prompt=True),
    pdf_as_image=True,
    needs_thought_signature=True,
)
DEEPSEEK = Vendor(
    name="deepseek",
    url="https://api.deepseek.com",
    hosts=("api.deepseek.com",),
    key_variables=("DEEPSEEK_API_KEY",),
    json_object=True,
    needs_reasoning_content=True,
)
GROQ = Vendor(
    name="groq",
    url="https://api.groq.com/openai/v1",
    hosts=("api.groq.com",),
    path="/openai/v1",
    key_variables=("GROQ_API_KEY",),
)
OPENROUTER = Vendor(
    name="openrouter",
    url="https://openrouter.ai/api/v1",
    hosts=("openrouter.ai",),
    path="/api/v1",
    key_variables=("OPENROUTER_API_KEY",),
    reasoning_field="reasoning",
    models_with_cache_marks=r"~?anthropic/",
)
OLLAMA_PORT = 11434
OLLAMA = Vendor(
    name="ollama",
    url=f"http://127.0.0.1:{OLLAMA_PORT}/v1",
    url_variable="OLLAMA_HOST",
    path="/v1",
    needs_key=False,
    start_hint="Start Ollama with `ollama serve`, or set OLLAMA_HOST to where it runs.",
    not_found_hint="If the model is missing, fetch it with `ollama pull`.",
    schema=SchemaMode("grammar", in_prompt=True),
)
OPENAI_COMPATIBLE = Vendor(
    name="openai",
    needs_key=False,
    start_hint="Start the server (for llama.cpp: `llama-server -m MODEL.gguf`), or correct the base URL.",
    schema=SchemaMode("openai", in_prompt=True),
    models_with_completion_tokens=r"gpt-[5-9]|o\d(-|$)",  # a gateway to OpenAI's reasoning models
    may_be_llama_server=True,
)
# Found by its URL, it keeps the name "openai", which is in cache keys and in the keys of `extra_body`.
MISTRAL = replace(
    OPENAI_COMPATIBLE,
    hosts=("mistral.ai",),
    may_be_llama_server=False,
    levels="mistral",
    stream_options=False,
)
LLAMA_SERVER = replace(OPENAI_COMPATIBLE, may_be_llama_server=False, reasoning_field="chat_template_kwargs")
ANTHROPIC = Vendor(
    name="anthropic",
    url="https://api.anthropic.com/v1",
    url_variable="ANTHROPIC_BASE_URL",
    hosts=("api.anthropic.com",),
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    api="messages",
    schema=SchemaMode("anthropic"),
    schema_with_tools=True,
    models_without_schema=r".*claude-(3|(opus|sonnet)-4[-@](0|20))",
)
ANTHROPIC_COMPATIBLE = replace(
    ANTHROPIC,
    key_variables=(),
    needs_key=False,
    key_headers=("x-api-key",),
    start_hint=OPENAI_COMPATIBLE.start_hint,
    schema=SchemaMode("anthropic", in_prompt=True),
)

HOSTED = (OPENAI, AZURE, GEMINI, DEEPSEEK, GROQ, OPENROUTER)

# An `OpenAIProvider` at one of these URLs keeps its name and its keys, so none is found by its host.
BY_PREFIX_ONLY = (
    replace(
        MISTRAL,
        name="mistral",
        url="https://api.mistral.ai/v1",
        path="/v1",
        key_variables=("MISTRAL_API_KEY",),
        needs_key=True,
        start_hint=OPENAI.start_hint,
        call_ids=r"[A-Za-z0-9]{9}",
    ),
    Vendor(name="xai", url="https://api.x.ai/v1", path="/v1", key_variables=("XAI_API_KEY",)),
    Vendor(
        name="together", url="https://api.together.xyz/v1", path="/v1", key_variables=("TOGETHER_API_KEY",)
    ),
    Vendor(
        name="fireworks",
        url="https://api.fireworks.ai/inference/v1",
        path="/inference/v1",
        key_variables=("FIREWORKS_API_KEY",),
    ),
    Vendor(
        name="cerebras", url="https://api.cerebras.ai/v1", path="/v1", key_variables=("CEREBRAS_API_KEY",)
    ),
    Vendor(
        name="huggingface", url="https://router.huggingface.co/v1", path="/v1", key_variables=("HF_TOKEN",)
    ),
    Vendor(
        name="lmstudio",
        url="http://localhost:1234/v1",
        url_variable="LM_STUDIO_API_BASE",
        path="/v1",
        key_variables=("LM_STUDIO_API_KEY",),
        needs_key=False,
        start_hint="Start LM Studio's server, or set LM_STUDIO_API_BASE to where it runs.",
        schema=OPENAI_COMPATIBLE.schema,
    ),
    Vendor(
        name="vllm",
        url_variable="VLLM_BASE_URL",
        path="/v1",
        key_variables=("VLLM_API_KEY",),
        needs_key=False,
        start_hint="Start the server with `vllm serve`, or correct VLLM_BASE_URL.",
        schema=OPENAI_COMPATIBLE.schema,
    ),
)


def vendor_at(url: SplitResult, home: Vendor) -> Vendor:
    """The row for the server at `url`, which speaks the format of `home`."""
    if home not in (OPENAI, ANTHROPIC):
        return home
    # A vendor's key is taken from the environment, so plain HTTP never counts as that vendor.
    if url.scheme == "https":
        for vendor in (*HOSTED, MISTRAL) if home is OPENAI else (ANTHROPIC,):
            if any(f".{url.hostname}".endswith(f".{host}") for host in vendor.hosts):
                return vendor
    if home is ANTHROPIC:
        return ANTHROPIC_COMPATIBLE
    return OLLAMA if url.port == OLLAMA_PORT else OPENAI_COMPATIBLE
