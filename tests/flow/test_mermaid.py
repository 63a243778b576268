import re

import pytest

from tests.support.flows import chain, same
from tramai import ConfigurationError
from tramai.flow import END, START, Flow


def flow_of(*names):
    flow = Flow("sample")
    for name in names:
        flow.stage(same, name=name)
    flow.route(START, to=names[0])
    return flow


def arrows_of(flow):
    """Each arrow's line, with names in place of ids."""
    text = flow.to_mermaid()
    names = dict(re.findall(r'(n\d+) ?[\[({]+"(.*?)"', text))
    lines = [line.strip() for line in text.splitlines() if ">" in line]
    return {re.sub(r"\bn\d+\b", lambda id: names[id[0]], line) for line in lines}


def test_a_sub_flow_is_a_subgraph_and_a_pause_a_hexagon():
    flow = Flow("outer")
    flow.route(START, to=(inner := flow.include(chain(same, name="inner"))))
    flow.route(inner, to=flow.pause("sign_off"))
    assert flow.to_mermaid().splitlines() == [
        "flowchart TD",
        '    n0(["START"])',
        '    subgraph n1 ["inner"]',
        '        n2(["START"])',
        '        n3["same"]',
        '        n4(["END"])',
        "        n2 --> n3",
        "        n3 --> n4",
        "    end",
        '    n5{{"sign_off"}}',
        '    n6(["END"])',
        "    n0 --> n1",
        "    n1 --> n5",
        "    n5 --> n6",
    ]


def test_conditions_and_error_routes_are_labelled():
    def is_short(text):
        return len(text) < 9

    flow = flow_of("draft", "excuse")
    flow.route("draft", when=is_short, to="draft")
    flow.route("draft", to=END)
    flow.route("draft", on_error=["timeout", "rejected"], to="excuse")
    assert arrows_of(flow) == {
        "START --> draft",
        'draft -->|"if is_short"| draft',
        'draft -->|"otherwise"| END',
        'draft -.->|"on timeout or rejected"| excuse',
        "excuse --> END",
    }


def test_a_branch_that_ends_leads_to_the_nearest_join():
    flow = flow_of("split", "pages", "page", "title", "merge")
    flow.route("split", to=["pages", "title"], join="merge")
    flow.route("pages", to="page", each=list, join=END)
    flow.route("title", to=END)
    assert arrows_of(flow) == {
        "START --> split",
        "split ==> pages",
        "split ==> title",
        'pages ==>|"each"| page',
        "page ==> merge",
        "title ==> merge",
        "merge --> END",
    }


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("end", "end"),
        ("größe-2", "größe-2"),
        ("__init__", "#95;#95;init#95;#95;"),
        ("1. a --- b", "1#46; a #45;#45;#45; b"),
        ("direction LR", "direction#32;LR"),
    ],
)
def test_a_stage_name_stays_text(name, label):
    assert f'    n1["{label}"]' in flow_of(name).to_mermaid().splitlines()


def test_a_condition_name_stays_text():
    def condition(value):
        return True

    condition.__name__ = '"|<b>`%%{x}%%\nclick n1 "fa:fa-x" #9;'
    flow = flow_of("a")
    flow.route("a", when=condition, to=END)
    label = re.fullmatch(r' +n1 -->\|"((?:[\w -]|#\d+;)+)"\| n2', flow.to_mermaid().splitlines()[-1])[1]
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == f"if {condition.__name__}"


def test_a_flow_with_mistakes_is_refused():
    with pytest.raises(ConfigurationError, match="lost"):
        flow_of("a", "lost").to_mermaid()
