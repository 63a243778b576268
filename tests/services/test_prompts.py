import datetime
import enum
from dataclasses import dataclass
from typing import Protocol

import pytest

from tests.support.services import Desk, Person
from tramai import ConfigurationError, Image, TramaiEngine, ai_service, operation
from tramai.testing import FakeProvider

PNG = b"\x89PNG\r\n\x1a\n...."


class Tone(enum.StrEnum):
    DRY = "dry"


@dataclass
class Point:
    x: int


@ai_service(system="You speak {{ language }}.")
class Writer(Protocol):
    @operation('Write on {{ topic }} as {"a": 1}.')
    def write(self, topic: object, language: str = "Dutch", notes: object = None) -> str: ...

    @operation
    def documented(self, language: str) -> str:
        """Say hello.

        Be brief.
        """

    @operation("{{ namespace }} {{ person.name }} {{ person | tojson }}")
    def nested(self, namespace: str, person: object, language: str = "") -> str: ...

    @operation("{{ person.__class__.__mro__ }}")
    def prying(self, person: object, language: str = "") -> str: ...


@pytest.fixture
def sent():
    def call(method, *args, service=Writer, **kwargs):
        provider = FakeProvider(["ok"])
        with TramaiEngine(provider) as engine:
            getattr(engine.create(service), method)(*args, **kwargs)
        return provider.requests[0].messages

    return call


def test_arguments_that_no_template_uses_follow_under_their_names(sent):
    system, user = sent("write", "tides", notes="short")
    assert (system.role, system.content) == ("system", "You speak Dutch.")
    assert user.content == 'Write on tides as {"a": 1}.\n\nnotes:\nshort'


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Person(name="Zoë", age=3), '{"name":"Zoë","age":3}'),
        ([Point(1)], '[{"x":1}]'),
        ({"a": None}, '{"a":null}'),
        (Tone.DRY, "dry"),
        (datetime.date(2026, 1, 2), "2026-01-02"),
    ],
)
def test_values_go_as_json_inside_and_after_a_template(sent, value, text):
    assert sent("write", value, notes=value)[1].content == f'Write on {text} as {{"a": 1}}.\n\nnotes:\n{text}'


def test_the_docstring_is_the_prompt_when_there_is_no_other(sent):
    assert sent("documented", "Welsh")[1].content == "Say hello.\n\nBe brief."


def test_arguments_are_never_rendered_as_templates(sent):
    text = "{{ 7 * 7 }} {% include 'x' %} <b>&\r\n"
    assert sent("say", text, service=Desk)[0].content == text


def test_templates_reach_attributes_and_any_parameter_name(sent):
    user = sent("nested", "shop", Person(name="<A>", age=1))[1]
    assert user.content == 'shop <A> {"name":"<A>","age":1}'


def test_a_missing_attribute_is_an_error_and_not_an_empty_string(sent):
    with pytest.raises(ConfigurationError, match="name"):
        sent("nested", "shop", {})


def test_templates_cannot_reach_python_internals(sent):
    with pytest.raises(ConfigurationError, match="unsafe"):
        sent("prying", Point(1))


def test_images_become_attachments(sent):
    image = Image.from_bytes(PNG)
    user = sent("write", "this", notes=[image, image])[1]
    assert user.attachments == (image, image)
    assert "notes" not in user.content


def test_a_value_with_no_json_form_is_refused(sent):
    with pytest.raises(ConfigurationError, match="object cannot be sent"):
        sent("write", object())


def test_a_wrong_argument_list_names_the_method(sent):
    with pytest.raises(TypeError, match=r"Writer\.write\(\).*topic"):
        sent("write")
