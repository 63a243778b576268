import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tramai.flow.replay.layout import Box, Line, arrange


@st.composite
def graphs(draw):
    sizes = st.tuples(st.integers(50, 200), st.integers(20, 120))
    boxes = [Box(*size) for size in draw(st.lists(sizes, min_size=3, max_size=10))]
    line = st.builds(Line, *map(st.sampled_from, (boxes[:-1], boxes[1:], [0, 70], [1, 0.001])))
    return boxes, draw(st.lists(line, max_size=20))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(graphs())
def test_boxes_and_labels_never_overlap_and_lines_begin_at_their_source(graph):
    boxes, lines = graph
    width, height = arrange(boxes, lines)
    labels = [Box(n.label_width, 14, n.label_at[0], n.label_at[1] - 7) for n in lines if n.label_width]
    for box in boxes + labels:
        assert box.width / 2 - 0.01 <= box.x <= width - box.width / 2 + 0.01
        assert 0 <= box.y <= height - box.height + 0.01
    for a, b in combinations(boxes + labels, 2):
        assert abs(a.x - b.x) >= (a.width + b.width) / 2 or a.y + a.height <= b.y or b.y + b.height <= a.y
    for line in lines:
        x, y = map(int, re.match(r"M(-?\d+) (\d+)", line.path).groups())
        assert abs(x - line.source.x) <= line.source.width / 2 + 1
        assert -1 <= y - line.source.y <= line.source.height + 1
