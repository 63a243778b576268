"""Prompt templates: Jinja2, sandboxed because a prompt may come from a database."""

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from tramai.core.errors import ConfigurationError
from tramai.service.arguments import as_json_text, as_text, ordered

if TYPE_CHECKING:
    import jinja2


_MARK = re.compile(r"\{[{%#]")
_PLAIN_NAME = re.compile(
    r"(?<!\{)\{\{ *(?!(?i:true|false|none|not|range|self)\b)([A-Za-z_][A-Za-z0-9_]*) *\}\}"
)


class Template:
    """A compiled prompt, and the `names` that it uses."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._compiled: jinja2.Template | None = None
        self.names: frozenset[str] = frozenset()
        # Text and names in turn. Most prompts have nothing else, and are spared Jinja and its slow import.
        self._parts = _PLAIN_NAME.split(source)
        if any(map(_MARK.search, self._parts[::2])) or ("\r" in source and len(self._parts) > 1):
            self._compile()
        else:
            self.names = frozenset(self._parts[1::2])

    def _compile(self) -> None:
        from jinja2 import TemplateSyntaxError, meta

        try:
            tree = _environment().parse(self._source)
            self.names = frozenset(meta.find_undeclared_variables(tree))
            self._compiled = _environment().from_string(tree)
            # Jinja copies these for each rendering, and its own ChainMap is slow to copy.
            self._compiled.globals = dict(self._compiled.globals)
        except TemplateSyntaxError as error:
            raise ConfigurationError(
                f"The template is not valid Jinja2 at line {error.lineno}: {error.message} "
                "To show such marks as they are, put them between {% raw %} and {% endraw %}."
            ) from None

    def render(self, values: Mapping[str, Any]) -> str:
        if self._compiled is None:
            parts = self._parts.copy()
            for place in range(1, len(parts), 2):
                if parts[place] not in values:
                    raise ConfigurationError(f"The prompt template failed: {parts[place]!r} is undefined")
                parts[place] = as_text(values[parts[place]])
            return "".join(parts)
        try:
            return self._compiled.render({name: ordered(value) for name, value in values.items()})
        except _template_error() as error:  # looked up only on a failure
            raise ConfigurationError(f"The prompt template failed: {error}") from None


def _template_error() -> type[Exception]:
    from jinja2 import TemplateError

    return TemplateError


@cache
def _environment() -> "jinja2.Environment":
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Sandbox(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            return ordered(super().getattr(obj, attribute))

        def getitem(self, obj: Any, argument: Any) -> Any:
            return ordered(super().getitem(obj, argument))

    environment = Sandbox(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Undefined) else as_text(value),
    )
    # Jinja would take a parameter named like one of its globals, such as `namespace`, for unused.
    environment.globals = {"range": environment.globals["range"]}
    environment.filters["tojson"] = as_json_text  # Jinja's own escapes for HTML, and knows no models
    return environment
