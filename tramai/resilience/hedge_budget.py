"""Bounds the load that hedging adds to a route."""

from tramai.concurrency.forks import STATE_LOCK

_BURST = 10  # hedges
_PRICE = 10  # requests for each further hedge


class HedgeBudget:
    """A burst of ten hedges, and then one for every ten requests."""

    __slots__ = ("_credit",)

    def __init__(self) -> None:
        self._credit = _BURST * _PRICE

    def count_request(self) -> None:
        self._add(1)

    def take(self) -> bool:
        with STATE_LOCK:
            if self._credit < _PRICE:
                return False
            self._credit -= _PRICE
            return True

    def give_back(self) -> None:
        """For a hedge that was not sent after all."""
        self._add(_PRICE)

    def _add(self, credit: int) -> None:
        with STATE_LOCK:
            self._credit = min(self._credit + credit, _BURST * _PRICE)
