"""What tramai has reworded since the first release still replays. What the user changes does not."""

from pathlib import Path

import pytest

from tests.promises.reworded_calls import Bank, Colour, Payment, make_calls
from tramai.testing import ReplayProvider
from tramai.testing.first_release import is_reworded

RECORDING = Path(__file__).parent / "formats" / "recording.reworded.json"


def colour(first: int = 1, second: int = 2) -> Colour:
    """The colour of these parts."""
    return Colour.RED


def test_star_args_an_enum_result_and_a_required_tag_replay():
    assert make_calls(ReplayProvider(RECORDING)) == ("Red.", Payment(method=Bank()))


@pytest.mark.parametrize("change", [{"question": "Which size?"}, {"tool": colour}])
def test_a_change_of_the_users_is_still_noticed(change):
    with pytest.raises(AssertionError, match="no recording"):
        make_calls(ReplayProvider(RECORDING), **change)


@pytest.mark.parametrize(("result", "matches"), [("7", True), ('{"count":7}', True), ("8", False)])
def test_an_mcp_result_that_was_sent_twice_matches_either_form(result, matches):
    def request(content):
        return {"messages": [{"role": "tool", "content": content}]}

    assert is_reworded(request(["7\n", '{"count":7}']), request(result)) == matches
