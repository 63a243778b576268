"""A model sorts a customer's messages, and code answers them.

A session in support.db remembers each customer's order, from one message and one process to the next.
"""

import argparse
import re
import sys
from contextlib import closing
from typing import Literal, Protocol

from tramai import TramaiEngine, TramaiError, ai_service, operation
from tramai.flow import START, Completed, Failed, Flow, FlowRunner, StageContext
from tramai_memory import SqliteSessionStore

ARRIVALS = {"1042": "Tuesday", "1043": "Friday"}
MESSAGES = ["Where is my order 1042?", "It arrived broken. I want my money back."]

# The default model is small: it mixes up even these two at times. Add more topics with a larger one.
Topic = Literal["tracking", "refund"]


@ai_service(temperature=0)
class Sorter(Protocol):
    @operation("{{ message }}\n\nIs this about tracking or refund?")
    async def topic(self, message: str) -> Topic: ...


flow = Flow("support", input=str, output=str)


@flow.stage
async def triage(message: str, sorter: Sorter, context: StageContext) -> Topic:
    if number := re.search(r"\border\W*(\d+)", message, re.IGNORECASE):
        context.session["order"] = number[1]
    return await sorter.topic(message)


@flow.stage
def ask_for_order(_: Topic) -> str:
    return 'Please ask again with a valid order number, as in "order 1042".'


@flow.stage
def track(_: Topic, context: StageContext) -> str:
    order = context.session["order"]
    return f"Order {order} arrives on {ARRIVALS[order]}."


@flow.stage
def refund(_: Topic, context: StageContext) -> str:
    return f"We will send you a return label for order {context.session['order']}."


flow.route(START, to=triage)
flow.route(triage, when=lambda _, context: context.session.get("order") not in ARRIVALS, to=ask_for_order)
flow.route(triage, when=lambda topic: topic == "tracking", to=track)
flow.route(triage, to=refund)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*", default=MESSAGES)
    parser.add_argument("--customer", default="ada")
    parser.add_argument("--model", default="local")
    arguments = parser.parse_args()

    with TramaiEngine(model=arguments.model) as engine, closing(SqliteSessionStore("support.db")) as sessions:
        runner = FlowRunner(engine, sessions=sessions)
        for message in arguments.messages:
            match engine.run_blocking(runner.run(flow, message, session_id=arguments.customer)):
                case Completed(reply):
                    print(f"> {message}\n{reply}")
                case Failed(failure):
                    sys.exit(f"error: {failure.message}")


if __name__ == "__main__":
    try:
        main()
    except TramaiError as error:
        sys.exit(f"error: {error}")
