from itertools import combinations, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.viz._layout import BOX_HEIGHT, lay_out


@st.composite
def graphs(draw):
    widths = draw(st.lists(st.integers(20, 150).map(lambda n: 2 * n), min_size=1, max_size=16))
    nodes = st.integers(0, len(widths) - 1)
    pairs = draw(st.sets(st.tuples(nodes, nodes), max_size=30))
    return widths, sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def overlap(a, b):
    """Whether two rectangles, each (left, top, right, bottom), meet in more than a side."""
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


@given(graphs())
@settings(max_examples=40, deadline=None, derandomize=True)
def test_boxes_lie_apart_and_no_edge_crosses_one(graph):
    widths, edges = graph
    layout = lay_out(widths, edges)
    boxes = [
        (x, y, x + w, y + BOX_HEIGHT) for (x, y), w in zip(layout.corners, widths, strict=True)
    ]
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    for left, top, right, bottom in boxes:
        assert 0 <= left < right <= layout.width and 0 <= top < bottom <= layout.height
    assert list(layout.routes) == edges
    for (source, target), points in layout.routes.items():
        for (x, y), box, side in (points[0], boxes[source], 3), (points[-1], boxes[target], 1):
            assert box[0] < x < box[2] and y == box[side]
        for (x0, y0), (x1, y1) in pairwise(points):
            assert y0 < y1
            assert not any(overlap((min(x0, x1), y0, max(x0, x1), y1), box) for box in boxes)


def test_edges_that_need_not_cross_do_not():
    edges = [(0, 5), (1, 4), (2, 3)]
    routes = lay_out([60] * 6, edges).routes
    by_start, by_end = (sorted(edges, key=lambda edge: routes[edge][end]) for end in (0, -1))
    assert by_start == by_end


def test_a_weight_that_is_used_often_runs_in_one_lane():
    edges = [(0, n) for n in range(1, 21)] + [(n, n + 1) for n in range(1, 20)]
    routes = lay_out([100] * 21, sorted(edges)).routes
    assert all(set(routes[0, n][:-1]) <= set(routes[0, 20]) for n in range(1, 21))


def test_a_deep_network_does_not_drift_sideways():
    edges = [edge for n in range(0, 40, 2) for edge in ((n, n + 2), (n + 1, n + 2))]
    assert lay_out([200] * 41, edges).width < 3 * 200


def test_one_graph_has_one_layout():
    edges = [(a, b) for a in range(4) for b in range(4, 8) if (a + b) % 3]
    assert lay_out([80] * 8, edges) == lay_out([80] * 8, edges)
