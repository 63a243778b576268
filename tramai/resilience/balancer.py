"""Chooses among the members of a pool that are ready for a request."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tramai.concurrency.forks import STATE_LOCK
from tramai.resilience.hedge_budget import HedgeBudget
from tramai.resilience.load import Latency

_SLOW = 2.0  # times the fastest member's latency; replies differ by less than this for no reason
_NOISE = 0.003  # seconds added to each latency, so that the scheduler's own jitter counts for nothing
_LEAST_SHARE = 0.07  # of the others' calls, which a slow member keeps so that its recovery is seen


class Weighted(Protocol):
    name: str
    weight: float
    latency: Latency


Member = TypeVar("Member", bound=Weighted)


class Balancer:
    """The state of one pool: whose turn it is, and how much it may still hedge."""

    __slots__ = ("_credits", "hedges")

    def __init__(self) -> None:
        self._credits: dict[str, float] = {}
        self.hedges = HedgeBudget()

    def in_turn(self, members: Sequence[Member], now: float, random: Callable[[], float]) -> Member:
        """Smooth weighted round robin, as in nginx: each earns its share, and the richest is chosen."""
        weights = _weights(members, now)
        total, credits = sum(weights), self._credits
        chosen, most = members[0], -math.inf
        with STATE_LOCK:
            for position, member in enumerate(members):
                # A random start, or processes that make one call each would all ask the same member.
                credit = credits[member.name] if member.name in credits else random()
                credit = credits[member.name] = credit + weights[position] / total
                if credit > most:
                    chosen, most = member, credit
            credits[chosen.name] = most - 1
        return chosen


def by_hash(members: Sequence[Member], conversation: str, now: float) -> Member:
    """Weighted rendezvous hashing: all processes agree, and only a missing member's conversations move."""

    def score(pair: tuple[Member, float]) -> float:
        digest = hashlib.sha256(f"{pair[0].name} {conversation}".encode(errors="surrogatepass")).digest()
        return -pair[1] / math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48)

    return max(zip(members, _weights(members, now), strict=True), key=score)[0]


def _weights(members: Sequence[Weighted], now: float) -> list[float]:
    """Each member's weight, lowered by the square of its slowness."""
    fastest, slowest, weights = math.inf, 0.0, []
    for member in members:  # every pooled call comes here, and `min` and `max` would take twice as long
        latency = member.latency
        if latency.typical < fastest:
            fastest = latency.typical
        if (seconds := latency.at_least(now)) > slowest:
            slowest = seconds
        weights.append(member.weight)
    if slowest + _NOISE <= _SLOW * (fastest + _NOISE):
        return weights
    pairs = [(member, (member.latency.at_least(now) + _NOISE) / (fastest + _NOISE)) for member in members]
    least = _LEAST_SHARE * sum(member.weight for member, times in pairs if times <= _SLOW)
    return [
        member.weight if times <= _SLOW else min(member.weight, max(member.weight / times**2, least))
        for member, times in pairs
    ]
