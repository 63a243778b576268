"""What one attempt may spend, under the budget and the allowances, and what it did."""

from asyncio import CancelledError
from collections.abc import Sequence
from functools import partial
from typing import Any

from tramai.concurrency.bounded_threads import off_the_loop
from tramai.core.errors import AllowanceExceededError, ConfigurationError, TokenBudgetExceededError
from tramai.core.protocols.allowance import BaseAllowance, Claim
from tramai.core.tokens import DEFAULT_OUTPUT_TOKENS
from tramai.core.usage import Usage
from tramai.engine.routes.route import Route
from tramai.engine.send.limits import Limits, Wait
from tramai.engine.send.work import Attempt, Exchange
from tramai.resilience.budget import tightest

_USUAL_OUTPUT_TOKENS = 1024  # what a rate limit expects of a reply with no `max_tokens`
_ALLOWANCE = Wait(
    "room in {}, which other calls have reserved",
    "Raise the allowance or `deadline`, or set a lower `max_tokens`, so that each call reserves less.",
    behind_others=True,
)
_ALLOWANCE_STORE = Wait("Redis, for the counts of {}")
_ESTIMATE = Wait("the pages of a PDF for {} to be counted")


class Spending:
    __slots__ = ("_cut_by", "_exchange", "_input", "_limits", "_route", "_used_before", "reserved", "usage")

    def __init__(self, exchange: Exchange[Any], route: Route, limits: Limits) -> None:
        self._exchange, self._route, self._limits = exchange, route, limits
        self._used_before = self._used()
        self._input = 0
        self._cut_by: str | None = None  # the limit that lowered the output limit
        self.reserved: Sequence[tuple[BaseAllowance, object]] = ()
        self.usage: Usage | None = None  # what was charged

    async def estimate_ahead(self) -> None:
        """Estimate the input in a thread, so that no later step has to do it on the loop."""
        self._limits.deadline.waits_for(_ESTIMATE, self._route.name)
        await off_the_loop(self._input_tokens)

    def fit_budget(self) -> None:
        """Lower the request's output limit to what the budget leaves, or raise before anything is sent."""
        budget = self._limits.budget
        if budget is None or (limit := tightest(budget, self._used_before)) is None:
            return
        (name, room), expected, most = limit, self._input_tokens(), self._most_output()
        if room < expected + min(most, 1):  # an embedding has no output
            raise self._exceeded(
                name, f"leaves {max(room, 0)} tokens, and the input alone is about {expected}"
            )
        if room - expected < most:
            self._cut_by = name
            self._exchange.limit_output(room - expected)

    def fits_budget_twice(self) -> bool:
        """Whether the budget covers the most that this request and a like one in flight can spend."""
        budget = self._limits.budget
        if budget is None or budget.hard_per_operation is None:
            return True
        most = self._input_tokens() + self._most_output()
        return self._used_before + 2 * min(most, budget.hard_per_attempt or most) <= budget.hard_per_operation

    async def reserve(self, *, wait: bool) -> bool:
        """Hold the most that the request can spend, in each allowance. This may lower its output limit.

        False if other calls have reserved the room, and it may not `wait` for them.
        """
        output = self._output_tokens(DEFAULT_OUTPUT_TOKENS)
        claim = self._claim(self._input_tokens(), output)
        for allowance in self._limits.allowances:
            if self.reserved and self.reserved[-1][0]._order == allowance._order:
                raise ConfigurationError(
                    f"{self.reserved[-1][0]!r} and {allowance!r} are nested, and would charge one count "
                    "twice. Give them different names, or use one with both limits."
                )
            deadline, name = self._limits.deadline, repr(allowance)
            deadline.waits_for(_ALLOWANCE_STORE, name)
            on_wait = partial(deadline.waits_for, _ALLOWANCE, name) if wait else None
            if (held := await allowance._reserve(claim, on_wait)) is None:
                return False
            claim, receipt = held
            self.reserved = (*self.reserved, (allowance, receipt))
        if claim.output_tokens < output:
            self._cut_by = "allowance"
        self._exchange.limit_output(claim.output_tokens)
        return True

    def expected_tokens(self) -> int:
        """What a rate limit counts until the real usage is known."""
        return self._input_tokens() + self._output_tokens(_USUAL_OUTPUT_TOKENS)

    def charge(self, attempt: Attempt) -> None:
        """Count what the server said, or else an estimate, unless the model did no work."""
        limits, failure = self._limits, attempt.failure
        usage = (failure and failure.usage) or self._exchange.usage()
        if usage is None:
            output = self._exchange.output_tokens()
            if failure is not None and not (output or failure._was_accepted or attempt.timeout.expired):
                return
            usage = Usage(self._input_tokens(), output)
            limits.observers.event(
                "token_budget.usage_unavailable", route=self._route.name, estimate=usage.total_tokens
            )
        self.usage = usage
        limits.tally.charge(self._route.tariff, usage)
        soft = limits.budget.soft_per_operation if limits.budget else None
        if soft is not None and soft < (used := self._used()) <= soft + usage.total_tokens:
            limits.observers.event("token_budget.soft_limit_exceeded", limit=soft, used=used)

    async def settle(self) -> None:
        """Free the reservations, and take what was charged from each allowance."""
        usage, cancelled = self.usage, None
        reserved, self.reserved = self.reserved, ()
        for allowance, receipt in reserved:
            cost = self._route.tariff.known_cost(usage) if usage and allowance._limits_cost else None
            try:
                await allowance._settle(receipt, usage.total_tokens if usage else 0, cost or 0.0)
            except CancelledError as error:  # the other allowances must still be settled
                cancelled = error
        if cancelled is not None:
            raise cancelled

    def check(self, *, cut: bool) -> None:
        """Raise if the reply passed a hard limit, or if it was `cut` off and a limit was the cause."""
        budget, used = self._limits.budget, self.usage.total_tokens if self.usage else 0
        limit = None if budget is None else tightest(budget, self._used() - used)
        if limit is not None and used > limit[1]:
            raise self._exceeded(limit[0], f"left {limit[1]} tokens, and the attempt used {used}")
        if cut and self._cut_by:
            detail = f"left room for {self._exchange.max_tokens()} output tokens, and the reply was cut there"
            if self._cut_by == "allowance":
                raise AllowanceExceededError(f"The allowance {detail}.")
            raise self._exceeded(self._cut_by, detail)

    def _used(self) -> int:
        return self._limits.tokens_before + self._limits.tally.usage.total_tokens

    def _input_tokens(self) -> int:
        self._input = self._input or max(self._exchange.input_tokens(), 1)
        return self._input

    def _output_tokens(self, default: int) -> int:
        limit = self._exchange.max_tokens()
        return default if limit is None else limit

    def _most_output(self) -> int:
        """With no limit set, a provider may send a high one of its own, for a model that thinks."""
        return self._output_tokens(max(self._exchange.default_max_tokens() or 0, DEFAULT_OUTPUT_TOKENS))

    def _claim(self, expected: int, output: int) -> Claim:
        if not any(allowance._limits_cost for allowance in self._limits.allowances):
            return Claim(expected, output)
        tariff = self._route.tariff
        least, most = tariff.cost(Usage(expected, 0)), tariff.cost(Usage(expected, output))
        if least is None or most is None:
            raise ConfigurationError(
                f"An allowance limits cost, but {self._route.name} has no known price. Give the engine "
                f'prices={{"{self._route.name}": Price(input=..., output=...)}}, or for well-known models '
                'run: pip install "tramai[prices]"'
            )
        return Claim(expected, output, least, (most - least) / max(output, 1))

    def _exceeded(self, name: str, detail: str) -> TokenBudgetExceededError:
        limit = getattr(self._limits.budget, name)
        self._limits.observers.event(
            "token_budget.hard_limit_exceeded", kind=name, limit=limit, used=self._used()
        )
        return TokenBudgetExceededError(f"TokenBudget({name}={limit}) {detail}. Raise it, or send less.")
