"""Every log line: structlog over the standard `logging`, silent until the application turns that on."""

import logging
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

__all__ = ["DEBUG", "ERROR", "INFO", "WARNING", "log", "silence", "wants", "wants_prompts"]

_LOGGER = logging.getLogger("tramai")
_NULL = logging.NullHandler()
_LOGGER.addHandler(_NULL)
_PROMPTS = logging.getLogger("tramai.prompts")


def wants(level: int, logger: logging.Logger = _LOGGER) -> bool:
    """True if a line at `level` reaches a handler, so that nobody pays for lines that go nowhere."""
    return logger.isEnabledFor(level) and bool(
        logging.root.handlers or _LOGGER.handlers not in ([], [_NULL]) or logger.handlers not in ([], [_NULL])
    )


def wants_prompts() -> bool:
    # Only this logger's own level counts: DEBUG on the root must not put prompts into logs.
    return _PROMPTS.level == DEBUG


def log(level: int, event: str, *, logger: str = "tramai", **fields: Any) -> None:
    """Write one line. `event` is a fixed name, and `exc_info=error` adds a traceback."""
    target = logging.getLogger(logger)
    if not wants(level, target):
        return
    import structlog  # slow to import

    # An application that sends structlog through `logging` gets our lines in its own format.
    shared = isinstance(structlog.get_config()["logger_factory"], structlog.stdlib.LoggerFactory)
    if shared:
        structlog.wrap_logger(target, None, structlog.stdlib.BoundLogger).log(level, event, **fields)
        return
    error, render = fields.pop("exc_info", None), structlog.processors.LogfmtRenderer
    line: list[Any] = [
        structlog.contextvars.merge_contextvars,
        render(key_order=["event"], bool_as_flag=False),
        lambda _logger, _method, text: ((text,), {"exc_info": error}),  # handlers show and report it
    ]
    structlog.wrap_logger(target, line, structlog.stdlib.BoundLogger).log(level, event, **fields)


def silence(package: str) -> None:
    """Keep Python from printing another package's warnings in a program that has not turned logging on."""
    logging.getLogger(package).addHandler(logging.NullHandler())
