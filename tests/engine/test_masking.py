import pytest

from tramai.core.masking import masked


@pytest.mark.parametrize("echo", ['p/w "d', 'p/w \\"d', 'p\\/w \\"d', "p/w%20%22d", "p%2Fw%20%22d"])
def test_a_secret_is_masked_however_it_is_escaped(echo):
    assert masked(f"bad{echo}key", ['p/w "d']) == "bad[redacted]key"


def test_a_short_secret_is_masked_only_where_it_stands_alone():
    assert masked("401 from 127.0.0.1 for 1", ["1", ""]) == "401 from 127.0.0.1 for [redacted]"


def test_a_secret_that_holds_another_is_masked_whole():
    assert masked("secret-and-more", ["secret", "secret-and-more"]) == "[redacted]"


def test_a_secret_from_an_environment_that_is_not_utf8_is_masked():
    assert masked("bad secret\udcff", ["secret\udcff"]) == "bad [redacted]"
