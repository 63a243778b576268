"""A recording replays under the limits that it was made with, though estimates have changed since."""

from pathlib import Path

from tests.promises.limited_calls import Clerk, make_calls
from tramai import TokenBudget, TramaiEngine
from tramai.testing import FakeProvider, ReplayProvider


def test_a_first_release_recording_replays_under_a_budget_and_an_allowance():
    answers = make_calls(ReplayProvider(Path(__file__).parent / "formats" / "recording.limited.json"))
    assert len(set(answers)) > 4  # each is the `max_tokens` of its request


def test_a_new_recording_is_made_and_replayed_with_todays_estimates(tmp_path):
    def ask(provider):
        with TramaiEngine(provider, token_budget=TokenBudget(hard_per_attempt=2000)) as engine:
            return engine.create(Clerk).ask("12 " * 100)

    fake, path = FakeProvider(lambda request: str(request.max_tokens)), tmp_path / "new.json"
    assert ask(fake) == ask(ReplayProvider(path, record_from=fake)) == ask(ReplayProvider(path))
