"""The type variables of a generic service. One left open would let any reply through unchecked."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from tramai.core.errors import ConfigurationError


def type_arguments(service: Any, outer: Mapping[Any, Any] | None = None) -> dict[type, dict[Any, Any]]:
    """For `service` and each of its bases, what its type variables stand for."""
    owner, own = get_origin(service) or service, {}
    for variable, argument in zip(getattr(owner, "__parameters__", ()), get_args(service), strict=False):
        try:
            own[variable] = filled(argument, outer or {})
        except ConfigurationError:
            continue  # a mistake only if a return type uses it
    found = {owner: own}
    for base in vars(owner).get("__orig_bases__", owner.__bases__):
        found = type_arguments(base, own) | found
    return found


def filled(hint: Any, types: Mapping[Any, Any]) -> Any:
    """`hint` with `types` in place of its type variables."""
    if isinstance(hint, TypeVar):
        if hint not in types:
            raise ConfigurationError(
                f"Its return type leaves {hint.__name__} open, so no reply could be checked. Name a type, "
                f"add a parameter of type type[{hint.__name__}], "
                "or give a generic service its own, as in engine.create(Extractor[Invoice])."
            )
        return types[hint]
    if isinstance(hint, type):  # pydantic makes a class of Page[T], which `typing` cannot see into
        variables = getattr(hint, "__pydantic_generic_metadata__", {}).get("parameters", ())
        model: Any = hint
        return model[tuple(types.get(v, v) for v in variables)] if types.keys() & variables else hint
    arguments = tuple(filled(each, types) for each in get_args(hint))
    if all(new is old for new, old in zip(arguments, get_args(hint), strict=True)):
        return hint
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[arguments]
