"""Where the test kit's guard sees a request before it leaves."""

from collections.abc import Callable
from typing import Any

from tramai.providers.address import Address

# Each takes the address (`None` for the local model), the HTTP client and its request, and may raise.
GUARDS: list[Callable[[Address | None, Any, Any], None]] = []


def guard_request(address: Address | None, client: Any = None, request: Any = None) -> None:
    for innermost in GUARDS[-1:]:
        innermost(address, client, request)
