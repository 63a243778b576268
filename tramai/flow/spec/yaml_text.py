"""Reads a definition in YAML, with the values of YAML 1.2. This module needs the `yaml` extra."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from tramai.core.errors import ConfigurationError
from tramai.flow.spec.document import MAX_DEPTH, MAX_VALUES, Pairs, over

_TAG = "tag:yaml.org,2002:"
# PyYAML follows YAML 1.1, where `no` is false, 010 is 8, 1:30 is 90 and 1e3 is text.
_SCALARS: dict[str, tuple[str, Callable[[str], object]]] = {
    "null": (r"~|null|Null|NULL|", lambda _: None),
    "bool": (r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    "int": (r"[-+]?[0-9]{1,100}", int),
    "float": (r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
    "merge": (r"<<", str),
}


class _Composer(yaml.BaseLoader):
    """Only nodes are asked of it, so no tag can make an object."""

    nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        if self.nodes > 2 * MAX_VALUES:  # keys are nodes too
            raise over(f"{MAX_VALUES:,} values")
        return super().compose_node(parent, index)


for _name, (_pattern, _) in _SCALARS.items():
    _Composer.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: bytes) -> object:
    try:
        root = yaml.compose(text, _Composer)
        return None if root is None else _Converter().value(root)
    except RecursionError:  # also of an alias inside its own anchor
        raise over(f"{MAX_DEPTH} levels") from None
    except yaml.MarkedYAMLError as error:
        raise _mistake(error.problem_mark, f"{error.context or ''} {error.problem}.".strip()) from None
    except yaml.YAMLError:
        raise ConfigurationError(
            "The flow definition is not Unicode text, or has a control character. Save it as UTF-8."
        ) from None


def _mistake(mark: Any, problem: str) -> ConfigurationError:
    place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    return ConfigurationError(
        f"The flow definition is not valid YAML{place}: {problem} Indent with spaces, and put quotes "
        'around text that has ": " in it or starts with a sign, such as "{{ name }}" or ">=".'
    )


class _Converter:
    """An alias gives the same object again. Whoever copies the result counts its full size."""

    def __init__(self) -> None:
        self._done: dict[yaml.Node, object] = {}
        self._merged = 0

    def value(self, node: yaml.Node) -> object:
        if node not in self._done:
            self._done[node] = self._convert(node)
        return self._done[node]

    def _convert(self, node: yaml.Node) -> object:
        kind = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._pairs(node)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            return [self.value(item) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            if kind == "str":
                return node.value
            if kind in _SCALARS and re.fullmatch(_SCALARS[kind][0], node.value):
                return _SCALARS[kind][1](node.value)
        raise _mistake(node.start_mark, f"the tag {node.tag[:40]!r} is not allowed here.")

    def _pairs(self, node: yaml.MappingNode) -> Pairs:
        own: list[tuple[str, object]] = []
        merged: dict[str, object] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _mistake(node.start_mark, "a key must be text.")
            if key.tag != f"{_TAG}merge":
                own.append((key.value, self.value(item)))  # as it is written, so a stage may be named 1
                continue
            for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(pairs := self.value(source), Pairs):
                    raise _mistake(key.start_mark, "<< takes an alias of a mapping.")
                self._merged += len(pairs)
                if self._merged > MAX_VALUES:
                    raise over(f"{MAX_VALUES:,} values")
                for name, value in pairs:
                    merged.setdefault(name, value)
        names = {name for name, _ in own}
        return Pairs([*(pair for pair in merged.items() if pair[0] not in names), *own])
