"""A prompt of plain names is filled in without Jinja, and must read the same as with it."""

import random

import pytest

from tramai import ConfigurationError
from tramai.service.template import Template

PIECES = [
    "{{ a }}",
    "{{b}}",
    "{{ true }}",
    "{{ None }}",
    "{{ not }}",
    "{{ if }}",
    "{{ a.upper() }}",
    "{{ c }}",
]
PIECES += ["{", "}", "}}", "%", "#", " ", "\n", "\r\n", "text", "\u2028", "{{ range }}", "{{ nonesuch }}"]
VALUES = {"a": "{{ b }}", "b": [1, None], "if": 2, "nonesuch": "x"}


def outcome(source):
    try:
        template = Template(source)
        return template.names, template.render(VALUES)
    except ConfigurationError:
        return None


@pytest.mark.parametrize("seed", range(3))
def test_plain_names_read_as_they_do_in_jinja(seed):
    rng = random.Random(seed)
    for _ in range(200):
        source = "{{ a }}" + "".join(rng.choices(PIECES, k=rng.randrange(6)))
        assert outcome(source) == outcome("{# this needs Jinja #}" + source), source
