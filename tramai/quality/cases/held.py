"""Finds the cases that a tuning holds. It has seen their answers, so they would flatter it."""

from collections.abc import Sequence

from tramai.core.errors import ConfigurationError
from tramai.engine.embedding.judging import sent_arguments
from tramai.engine.embedding.tiers import tuning_for
from tramai.engine.service_method import ServiceMethod
from tramai.learned.tuned import identity
from tramai.quality.cases.checking import CheckedCase
from tramai.quality.cases.running import begin_case


def split_held(
    method: ServiceMethod, cases: Sequence[CheckedCase]
) -> tuple[list[CheckedCase], list[CheckedCase]]:
    """The cases that are new to the tuning in force, and those that it holds."""
    tuning = tuning_for(method.binding, method.options.namespace)
    if tuning is None:
        return list(cases), []
    known = {identity(each.arguments) for each in tuning.tuned.cases}
    new, held = list[CheckedCase](), list[CheckedCase]()

    async def sort() -> None:
        for case in cases:
            arguments = await sent_arguments(begin_case(method, case.arguments))
            (held if identity(arguments) in known else new).append(case)

    method.runtime.check_open()
    method.runtime.thread.run(sort())
    if not new:
        raise ConfigurationError(
            f"The tuning of {method.name} holds all {len(held):,} of these cases, so none is left. "
            "Evaluate it on cases that were not given to tune."
        )
    return new, held
