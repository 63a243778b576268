"""Ask about an order. The model looks it up with a tool, and answers from the result."""

import argparse
import sys
from typing import Protocol

from tramai import Result, SideEffect, ToolError, TramaiEngine, TramaiError, ai_service, operation, tool

ORDERS = {
    1042: {"status": "shipped", "arrives": "Tuesday"},
    1043: {"status": "being packed", "arrives": "Friday"},
}


@tool(side_effect=SideEffect.READ_ONLY)
def find_order(number: int) -> dict[str, str]:
    """Look up an order's status and the day it arrives.

    Args:
        number: The order number.
    """
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}.")
    return ORDERS[number]


@ai_service(system="You are a shop's assistant.", max_tokens=1000)
class Shop(Protocol):
    @operation("{{ question }}", tools=[find_order])
    def ask(self, question: str) -> Result[str]: ...


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="When does order 1042 arrive?")
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    arguments = parser.parse_args()

    with TramaiEngine(model=arguments.model) as engine:
        answer = engine.create(Shop).ask(arguments.question)
    for call in answer.report.tool_calls:
        print(f"Called {call.name} with {call.arguments}", file=sys.stderr)
    if not answer.report.tool_calls:
        print("The model called no tool, so this answer is its own guess.", file=sys.stderr)
    print(answer.value)


if __name__ == "__main__":
    try:
        main()
    except TramaiError as error:
        sys.exit(f"error: {error}")
