"""Optional dependencies."""

from importlib.util import find_spec

from tramai.core.errors import ConfigurationError


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise an error with the install command unless `modules` are installed. Nothing is imported."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise ConfigurationError(
            f"{purpose} needs the '{extra}' extra ({', '.join(missing)} is not installed). "
            f'Install it with: pip install "tramai[{extra}]"'
        )
