"""The budget step: what one attempt may spend, and what it did."""

from asyncio import CancelledError
from dataclasses import replace

from tramai.core.errors import (
    AllowanceExceededError,
    ConfigurationError,
    ProviderError,
    TokenBudgetExceededError,
)
from tramai.core.messages import ModelRequest, ModelResponse
from tramai.core.protocols.allowance import BaseAllowance, Claim
from tramai.core.tokens import DEFAULT_OUTPUT_TOKENS, request_tokens, text_tokens
from tramai.core.usage import Usage
from tramai.engine.call import Call
from tramai.engine.routes.route import Route
from tramai.resilience.budget import tightest

_USUAL_OUTPUT_TOKENS = 1024  # what a rate limit expects of a reply with no `max_tokens`


class Spend:
    __slots__ = ("_call", "_cut_by", "_held", "_route", "_used_before", "request")

    def __init__(self, call: Call, route: Route, request: ModelRequest) -> None:
        self._call, self._route, self.request = call, route, request
        self._used_before = call.tally.usage.total_tokens
        self._held: list[tuple[BaseAllowance, object]] = []
        self._cut_by: str | None = None  # the limit that lowered the output limit

    async def reserve(self) -> None:
        """Fit the request to the budget and the allowances, or raise before anything is sent."""
        call = self._call
        limit = tightest(call.runtime.budget, self._used_before) if call.runtime.budget else None
        if limit is None and not call.options.allowances:
            return
        expected, output = self._expected_input(), self.request.max_tokens or DEFAULT_OUTPUT_TOKENS
        if limit is not None:
            name, room = limit
            if room <= expected:
                raise self._exceeded(
                    name, f"leaves {max(room, 0)} tokens, and the input alone is about {expected}"
                )
            if room - expected < output:
                output, self._cut_by = room - expected, name
        if call.options.allowances:
            claim = self._claim(expected, output)
            for pool in call.options.allowances:
                if self._held and self._held[-1][0]._order == pool._order:
                    raise ConfigurationError(
                        f"{self._held[-1][0]!r} and {pool!r} are nested, and would charge one count twice. "
                        "Give them different names, or use one with both limits."
                    )
                claim, receipt = await pool._reserve(claim)
                self._held.append((pool, receipt))
            if claim.output_tokens < output:
                output, self._cut_by = claim.output_tokens, "allowance"
        if self._cut_by or self._held:
            self.request = replace(self.request, max_tokens=output)

    @property
    def used(self) -> int:
        return self._call.tally.usage.total_tokens - self._used_before

    def expected_tokens(self) -> int:
        """What a rate limit counts until the real usage is known."""
        return self._expected_input() + (self.request.max_tokens or _USUAL_OUTPUT_TOKENS)

    def _expected_input(self) -> int:
        # A call's messages only grow, so the last count from a server is a floor for the estimate.
        charges = self._call.tally.charges
        return max(request_tokens(self.request), charges[-1][1].input_tokens if charges else 0, 1)

    def _claim(self, expected: int, output: int) -> Claim:
        if not any(pool._limits_cost for pool in self._call.options.allowances):
            return Claim(expected, output)
        tariff = self._route.tariff
        least, most = tariff.cost(Usage(expected, 0)), tariff.cost(Usage(expected, output))
        if least is None or most is None:
            raise ConfigurationError(
                f"An allowance limits cost, but {self._route.name} has no known price. Give the engine "
                f'prices={{"{self._route.name}": Price(input=..., output=...)}}, or for well-known models '
                'run: pip install "tramai[prices]"'
            )
        return Claim(expected, output, least, (most - least) / output)

    async def settle(
        self, response: ModelResponse | None, failure: ProviderError | None, seen: str | None
    ) -> None:
        """Charge the attempt. `seen` is the text that arrived, or `None` if the model did no work."""
        call = self._call
        usage = response.usage if response else failure.usage if failure else None
        if usage is None and seen is not None:
            if response is not None:
                seen = response.content + "".join(each.arguments for each in response.tool_calls)
            usage = Usage(self._expected_input(), text_tokens(seen))
            call.event("token_budget.usage_unavailable", route=self._route.name, estimate=usage.total_tokens)
        if usage is not None:
            call.tally.charge(self._route.tariff, usage)
            soft = call.runtime.budget.soft_per_operation if call.runtime.budget else None
            if soft is not None and self._used_before <= soft < call.tally.usage.total_tokens:
                call.event("token_budget.soft_limit_exceeded", limit=soft, used=call.tally.usage.total_tokens)
        cancelled = None
        for pool, receipt in self._held:
            cost = self._route.tariff.cost(usage) if usage and pool._limits_cost else None
            try:
                await pool._settle(receipt, usage.total_tokens if usage else 0, cost or 0.0)
            except CancelledError as error:  # the other pools must still be settled
                cancelled = error
        if cancelled is not None:
            raise cancelled

    def check(self, *, cut: bool) -> None:
        """Raise if the reply passed a hard limit, or was cut by one."""
        budget = self._call.runtime.budget
        limit = None if budget is None else tightest(budget, self._used_before)
        if limit is not None and self.used > limit[1]:
            raise self._exceeded(limit[0], f"left {limit[1]} tokens, and the attempt used {self.used}")
        if cut and self._cut_by:
            detail = f"left room for {self.request.max_tokens} output tokens, and the reply was cut there"
            if self._cut_by == "allowance":
                raise AllowanceExceededError(f"The allowance {detail}.")
            raise self._exceeded(self._cut_by, detail)

    def _exceeded(self, name: str, detail: str) -> TokenBudgetExceededError:
        call = self._call
        limit = getattr(call.runtime.budget, name)
        call.event(
            "token_budget.hard_limit_exceeded", kind=name, limit=limit, used=call.tally.usage.total_tokens
        )
        return TokenBudgetExceededError(f"TokenBudget({name}={limit}) {detail}. Raise it, or send less.")
