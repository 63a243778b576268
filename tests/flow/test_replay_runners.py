import re

from tests.support.flows import chain, same
from tramai.flow import START, Flow


async def test_every_runner_gives_a_journal_that_replays(start):
    flow = Flow("outer")
    inner, ask = flow.include(chain(same, name="inner")), flow.pause("ask")
    flow.route(START, to=[inner, ask], join=flow.stage(same, name="merge"))
    runner = await start(flow)
    paused = await runner.run(flow, 1)
    await runner.resume(flow, paused.run_id, answers={paused.requests[0].id: 2})
    page = (await runner.journal(paused.run_id)).to_html()
    assert re.findall(r'data-step="(.*?)" data-status="(.*?)"', page) == [
        ("START#1", "completed"),
        ("START#1/0/inner#1", "completed"),
        ("START#1/0/inner#1/same#1", "completed"),
        ("START#1/1/ask#1", "answered"),
        ("merge#1", "completed"),
    ]
    assert set(re.findall(r'data-taken="(\d+)"', page)) == {"1"}
    assert page.count("Paused, then") == 1
