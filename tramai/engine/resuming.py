"""`resume`: goes on with a call that has paused for approval."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from tramai.core.checks import a_type, mistakes, suggest
from tramai.core.errors import ConfigurationError, Reject
from tramai.engine.binding import Binding, with_chosen_types
from tramai.engine.proxy import _Method
from tramai.engine.runtime import Runtime
from tramai.engine.turn.saving.paused import Owner, read_state, waiting_ids
from tramai.service.definition import Operation
from tramai.service.options import Options

R = TypeVar("R")


def resume(
    method: Callable[..., R], state: str, answers: Mapping[str, bool | Reject], /, **arguments: Any
) -> R:
    """Go on with a call that raised `ApprovalRequired`, in any process, under the options now in force.

    A state is not signed, and can be resumed twice. Keep it on the server, and claim it once.

    Example:
        try:
            reply = support.chat(text, user)
        except ApprovalRequired as paused:
            reply = resume(support.chat, paused.state, {paused.calls[0].id: True}, user=user)

    Args:
        method: The method that paused, of a service that an engine has created.
        state: The error's `state`.
        answers: For the id of each waiting call: `True`, `False`, or a `Reject` with a reason for the model.
        **arguments: The method's parameters that its tools, validators or return type still need.

    Returns:
        What `method` returns: a value, a coroutine or a stream. It may pause again.

    Raises:
        ConfigurationError: An answer or an argument is missing or wrong, the state is of another method or
            namespace, or the paused call's `api_keys` or tools are missing. Nothing has run.
        StoreError: The state is damaged, or a newer release wrote it.
    """
    target, proxy = getattr(method, "__func__", None), getattr(method, "__self__", None)
    if not isinstance(target, _Method) or proxy is None:
        raise ConfigurationError(f"resume takes a service's method, such as support.chat, not {method!r}.")
    if not isinstance(state, str | bytes):
        raise ConfigurationError(
            f"resume takes the error's `state`, which is text, not {a_type(type(state))}."
        )
    runtime = target._runtime
    runtime.check_open()
    owner, turn = read_state(state)
    binding, options = target.configured(proxy)
    operation = binding.operation
    problems = _owner_problems(owner, operation, options) or [
        *_answer_problems(answers, waiting_ids(turn)),
        *_argument_problems(arguments, owner, runtime, binding),
    ]
    if problems:
        raise mistakes(f"The resume of {operation.service}.{operation.name}", problems)
    parameters = operation.signature.parameters
    values = {name: parameters[name].default for name in _defaulted(owner, operation)} | arguments
    if operation.roles.types:
        binding = with_chosen_types(runtime, binding, values)
    assert turn.round is not None
    turn.round.approvals |= {id: answer is True for id, answer in answers.items()}
    call = target.new_call(binding, options, values, [], (), owner.conversation_id)
    call.resumed = turn
    call.refusals = {id: str(answer) for id, answer in answers.items() if isinstance(answer, Reject)}
    return cast(R, target.start(call))


def _owner_problems(owner: Owner, operation: Operation, options: Options) -> list[str]:
    if (owner.service, owner.method) != (operation.service, operation.name):
        return [f"The state is of {owner.service}.{owner.method}. Resume it with that method."]
    if owner.namespace != options.namespace:
        return ["The state is of another namespace. Resume it with the `namespace` option that its call had."]
    if owner.had_api_keys and options.api_keys is None:
        return ["Its call had the option api_keys, and keys are never stored. Resume it with them again."]
    return []


def _answer_problems(answers: object, waiting: list[str]) -> list[str]:
    if not isinstance(answers, Mapping):
        return [f"answers must be a dictionary by the calls' ids, as in {{{waiting[0]!r}: True}}."]
    problems = [f"The call {id!r} has no answer." for id in waiting if id not in answers]
    for id, answer in answers.items():
        if id not in waiting:
            problems.append(f"No call {id!r} waits. Those that do are: {', '.join(waiting)}.")
        elif not isinstance(answer, bool | Reject):  # a typed "no" is truthy
            problems.append(
                f'The answer to {id!r} must be True, False or Reject("why"), not {a_type(type(answer))}.'
            )
    return problems


def _argument_problems(
    arguments: Mapping[str, Any], owner: Owner, runtime: Runtime, binding: Binding
) -> list[str]:
    operation, roles = binding.operation, binding.operation.roles
    known = list(operation.signature.parameters)[1:]
    problems = [
        f"It has no parameter {name!r}. {suggest(name, known)}" for name in arguments if name not in known
    ]
    needed = dict.fromkeys(roles.types.values(), "the return type")
    needed |= {
        name: f"the validator {each.name}" for each in operation.validators for name in each.parameters
    }
    needed |= {
        name: f"the tool {each.name}"
        for each in runtime.toolbox.known(binding.tools)
        for name in each.private
    }
    at_hand = {*arguments, *_defaulted(owner, operation)}
    problems += [
        f"A state holds no argument, and {user} needs {name!r}. Pass it again, as in resume(..., {name}=...)."
        for name, user in needed.items()
        if name not in at_hand
    ]
    if roles.conversation and arguments.get(roles.conversation) not in (None, owner.conversation_id):
        problems.append(f"The state is of another conversation than {roles.conversation!r} names.")
    return problems


def _defaulted(owner: Owner, operation: Operation) -> list[str]:
    """A default stands in only for an argument that the paused call left out too."""
    parameters = operation.signature.parameters.values()
    return [
        each.name for each in parameters if each.name in owner.defaulted and each.default is not each.empty
    ]
