"""What a model is told about a reply that was not valid."""

import re

from pydantic import ValidationError
from pydantic_core import to_json

from tramai.engine.output import Output
from tramai.service.inputs.quoted import NotAQuote

_BEFORE_REASON = "Your reply could not be used:\n"
_AFTER_REASON = "\nAnswer again in full, with this corrected."
_LONGEST_SUGGESTION = 2000  # characters; it repeats the whole reply


def correction_for(output: Output, reply: str, error: ValueError) -> str:
    return _suggestion(output, reply, error) or f"{_BEFORE_REASON}{error}{_AFTER_REASON}"


def reason_in(correction: str) -> str:
    return correction.removeprefix(_BEFORE_REASON).removesuffix(_AFTER_REASON)


def _suggestion(output: Output, reply: str, error: ValueError) -> str | None:
    """Offers `reply` with null for each invented quote, if those are its only faults and null is allowed.

    A small model that is only shown its mistake makes it again. The model still writes the answer itself.
    """
    cause = error.__cause__
    if not output.quotes or not isinstance(cause, ValidationError) or len(reply) > _LONGEST_SUGGESTION:
        return None
    problems = cause.errors(include_url=False)
    for problem in problems:
        path = problem["loc"]
        is_false_quote = isinstance(problem.get("ctx", {}).get("error"), NotAQuote)
        if not (is_false_quote and path and output.reader.takes_null(path)):
            return None
        # In the text, so that every other value keeps the model's spelling.
        key, quote = (re.escape(to_json(each).decode()) for each in (path[-1], problem["input"]))
        reply, found = re.subn(rf"({key}\s*:\s*){quote}", r"\1null", reply, count=1)
        if not found:
            return None
    fields = ", ".join(dict.fromkeys(str(problem["loc"][-1]) for problem in problems))
    return (
        f"{fields}: not a quote from the input. "
        f"Unless the input has a better passage, repeat this answer exactly:\n{reply}"
    )
