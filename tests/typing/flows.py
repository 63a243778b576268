"""Route functions are typed by their stage's output."""

from typing import assert_type

from program import Billing, Invoice

from tramai import TramaiEngine, batch
from tramai.flow import END, START, Completed, Flow, FlowRunner, StageContext

flow = Flow("billing", input=str, output=float)


@flow.stage(retries=1)
def read(text: str, billing: Billing) -> Invoice:
    return billing.extract(text)


@flow.stage
async def check(invoice: Invoice, context: StageContext) -> Invoice:
    return invoice


flow.route(START, to=read)
flow.route(read, when=lambda invoice: invoice.total > 0, to=check)
flow.route(read, on_error=True, when=lambda failure: failure.retryable, to=END)
flow.route(check, when=lambda v: v.total > 0, to=END, send=lambda v, context: v.total + context.visit)


async def run(engine: TramaiEngine) -> None:
    result = await FlowRunner(engine).run(flow, "text")
    if isinstance(result, Completed):
        assert_type(result.output, float)
    for outcome in batch(engine.create(Billing).extract, ["text"]):
        assert_type(outcome.value, Invoice | None)
