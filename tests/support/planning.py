"""A scripted model for the planner, which tells the roles apart by their model names."""

from tramai import TramaiEngine
from tramai.flow import FlowRunner
from tramai.planner import Planner, PlanTask
from tramai.testing import FakeProvider

ROLES = {role: role for role in ("plan", "execute", "validate", "score")}
TASK = PlanTask("Compare the offers.", {"a": "PRIVATE A", "b": "PRIVATE B"})


def plan(**inputs):
    """A plan with a node for each keyword, whose value has the names of its inputs."""
    return {
        "nodes": [
            {"id": id, "instruction": f"Do {id}.", "inputs": names.split(), "criteria": f"Good {id}."}
            for id, names in inputs.items()
        ]
    }


def marks(score):
    return dict.fromkeys(("requirements", "completeness", "concision"), score)


DIAMOND = plan(left="a", right="b", both="left right")


class Model(FakeProvider):
    """Each role gives the replies listed for it, and then its last one again. A function gets the prompt."""

    def __init__(self, **replies):
        usual = {"plan": [DIAMOND], "execute": ["Text."], "score": [marks(9)]}
        self.script = usual | {"validate": [{"reason": "Fine.", "passed": True}]} | replies
        super().__init__(self._reply)

    def _reply(self, request):
        replies = self.script[request.model]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        return reply(request.messages[-1].content) if callable(reply) else reply

    def prompts(self, role):
        return [request.messages[-1].content for request in self.requests if request.model == role]


def planner_on(model, runs=None, **options):
    return Planner(FlowRunner(TramaiEngine(model), runs=runs), models=ROLES, **options)
