"""A prompt stage: a function that calls a service of one operation."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from tramai.flow.context import StageContext
from tramai.flow.spec.lookups import sources_of
from tramai.flow.spec.mistakes import NAMES, TEXT, Mistakes, Rule, whole, within
from tramai.flow.spec.templates import Template
from tramai.flow.values import Json
from tramai.service.arguments import as_text
from tramai.service.decorators import ai_service, operation

DEFAULT_NOTES = 5

# A local model's name is a file to load or a repository to download, which is not a definition's choice.
_MODEL = re.compile(r"(?!local:|.*:\.|.*\.gguf)\w[\w.:@-]{0,199}", re.IGNORECASE)


def _is_models(value: Json) -> bool:
    names = value if isinstance(value, list) else [value]
    return 0 < len(names) <= 10 and all(isinstance(name, str) and _MODEL.fullmatch(name) for name in names)


_SETTINGS: dict[str, Rule] = {
    "model": (
        'an alias, "provider:model" or a list of them (give the engine an alias for a local model, '
        "or for a name with a slash)",
        _is_models,
    ),
    "temperature": ("a number from 0 to 2", lambda value: type(value) in (int, float) and 0 <= value <= 2),
    "max_tokens": whole(1, 1_000_000),
    "tools": NAMES,
    "max_tool_rounds": whole(0, 100),
    "max_repairs": whole(0, 10),
}
PROMPT_RULES = {"prompt": TEXT, "system": TEXT, "notes": whole(0, 1000), **_SETTINGS}


def read_prompts(given: dict[str, Json], place: str, found: Mistakes) -> dict[str, str]:
    """One with a mistake is kept as empty text, so that its stages do not repeat the mistake."""
    texts, prompts = found.fields(place, given, dict.fromkeys(given, TEXT)), {}
    for name in given:
        before = len(found.lines)
        Template(text := texts.get(name, ""), within(place, name), found)
        prompts[name] = text if len(found.lines) == before else ""
    return prompts


def prompt_function(
    name: str, fields: dict[str, Json], goal: str, input: Any, output: Any, place: str, found: Mistakes
) -> Callable[..., Any]:
    prompt = Template(fields.get("prompt", ""), within(place, "prompt"), found)
    system = Template(fields.get("system", ""), within(place, "system"), found)
    last = fields.get("notes", DEFAULT_NOTES)

    async def stage(value: Any, service: Any, context: StageContext) -> Any:
        sources = sources_of(value, context)
        (text, in_prompt), (instructions, in_system) = prompt.render(sources), system.render(sources)
        parts = [text]
        if value is not None and not in_prompt and not in_system:
            parts.append(f"input:\n{as_text(value)}")
        if last and (notes := sources["$notes"][-last:]):
            parts.append("notes:" + "".join(f"\n- {as_text(note)}" for note in notes))
        if context.feedback:
            parts.append(f"An earlier answer was rejected:\n{context.feedback}")
        if goal:
            instructions = f"{instructions}\n\nThe goal of this flow: {goal}".lstrip()
        return await service.answer("\n\n".join(filter(None, parts)), instructions)

    service = _service(name, output, {key: fields[key] for key in _SETTINGS if key in fields})
    stage.__annotations__ |= {"value": input, "service": service, "return": output}
    return stage


def _service(name: str, output: Any, settings: dict[str, Any]) -> type:
    """The definition's text goes in as arguments, so Jinja never reads it."""

    class Service(Protocol):
        @operation("{{ prompt }}", **settings)
        async def answer(self, prompt: str, system: str) -> Any: ...

    Service.answer.__annotations__["return"] = output
    Service.__name__ = name if name.isprintable() else "stage"
    return ai_service("{{ system }}")(Service)
