"""Tokens or money that many calls draw on."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from tramai.concurrency.fifo_lock import FifoLock
from tramai.concurrency.forks import STATE_LOCK, Origin
from tramai.concurrency.threads import wake
from tramai.core.checks import check_number
from tramai.core.errors import AllowanceExceededError, ConfigurationError
from tramai.core.protocols.allowance import BaseAllowance, Claim

# Sums of floats drift by far less than this many dollars.
COST_SLACK = 1e-12


class Allowance(BaseAllowance):
    """Tokens or money for all the calls that are given it, in the option `allowance`.

    Each request reserves the most it can spend before it is sent, so calls in flight cannot overspend. A call
    that does not fit raises `AllowanceExceededError`.

    Args:
        tokens: The most input and output tokens.
        cost: The most US dollars. Each route must then have a known price.

    Raises:
        ConfigurationError: Neither limit is given, or one is negative.
    """

    def __init__(self, *, tokens: int | None = None, cost: float | None = None) -> None:
        check_limits(tokens, cost)
        self._tokens, self._cost = tokens, cost
        self._limits_cost = cost is not None
        self._order = f"local:{id(self)}"
        self._spent_tokens = self._held_tokens = 0
        self._spent_cost = self._held_cost = 0.0
        self._origin = Origin()
        self._queue = FifoLock()
        self._settled: asyncio.Future[None] | None = None

    @property
    def remaining_tokens(self) -> int | None:
        """What is not yet spent, or `None` without a token limit."""
        return None if self._tokens is None else self._tokens - self._spent_tokens

    @property
    def remaining_cost(self) -> float | None:
        """What is not yet spent, or `None` without a cost limit."""
        return None if self._cost is None else self._cost - self._spent_cost

    def __repr__(self) -> str:
        return f"Allowance(tokens={self._tokens}, cost={self._cost})"

    async def _reserve(self, claim: Claim, on_wait: Callable[[], None] | None) -> tuple[Claim, object] | None:
        if self._queue.empty and (held := self._hold(claim)):
            return held, held
        if on_wait is None:
            return None
        on_wait()
        async with self._queue.turn():
            while True:
                # Listen first, so that a settlement from another thread is not missed.
                settled = self._settled = asyncio.get_running_loop().create_future()
                if held := self._hold(claim):
                    self._settled = None
                    return held, held
                await settled

    def _hold(self, claim: Claim) -> Claim | None:
        with STATE_LOCK:
            if not self._origin.is_here:  # the parent's requests never settle in a forked child
                self._origin, self._held_tokens, self._held_cost = Origin(), 0, 0.0
            tokens, cost = self.remaining_tokens, self.remaining_cost
            claim = fit(claim, tokens, cost)
            if self._held_tokens and (
                (tokens is not None and claim.tokens > tokens - self._held_tokens)
                or (cost is not None and claim.cost > cost - self._held_cost + COST_SLACK)
            ):
                return None
            self._held_tokens += claim.tokens
            self._held_cost += claim.cost
            return claim

    async def _settle(self, receipt: object, tokens: int, cost: float) -> None:
        held = cast(Claim, receipt)
        with STATE_LOCK:
            self._held_tokens -= held.tokens
            self._held_cost = self._held_cost - held.cost if self._held_tokens else 0.0
            self._spent_tokens += tokens
            self._spent_cost += cost
            if self._settled is not None:
                wake(self._settled)


def check_limits(tokens: int | None, cost: float | None) -> None:
    check_number("tokens", tokens, whole=True, zero=True, optional=True)
    check_number("cost", cost, zero=True, optional=True)
    if tokens is None and cost is None:
        raise ConfigurationError("An allowance needs a limit. Pass tokens=, cost= or both.")


def fit(claim: Claim, tokens_left: int | None, cost_left: float | None) -> Claim:
    """`claim` with no more output than is left unspent. Raises if not even one token of output fits."""
    output = claim.output_tokens
    least = min(output, 1)  # an embedding has no output
    if tokens_left is not None:
        output = min(output, tokens_left - claim.input_tokens)
        if output < least:
            raise AllowanceExceededError(
                f"The allowance has {max(tokens_left, 0)} tokens left, and the request's input alone is "
                f"about {claim.input_tokens}. It was not sent."
            )
    if cost_left is not None:
        spare = cost_left - claim.input_cost + COST_SLACK
        if spare < claim.cost_per_output_token:
            raise AllowanceExceededError(
                f"The allowance has ${max(cost_left, 0):.6f} left, and the request's input alone costs "
                f"about ${claim.input_cost:.6f}. It was not sent."
            )
        if claim.cost_per_output_token:
            output = min(output, math.floor(spare / claim.cost_per_output_token))
    return claim if output == claim.output_tokens else replace(claim, output_tokens=output)
