"""The tape view's groups: function calls, loops, long stretches and checkpointed parts."""

import sys
from itertools import combinations, pairwise, product

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import drawn, synced
from tests.viz.tapes import CASES, ask, block, last_shown, loop, scene

#: The limits that the manual states.
MOST_NODES, MOST_OPERATORS, OPERATORS_AT_EACH_END = 150, 100, 7
#: The size of a group's heading in the page: its height, and the width of a character.
HEADING_HEIGHT, SMALL_CHAR_WIDTH = 24, 6.65

needs_tracing = pytest.mark.skipif(sys.gettrace() is not None, reason="Another tracer is set.")


def outline(function, *args):
    """The groups, all opened, as nested lists that start with their titles. A dot is an operator."""
    view = wb.viz.tape(function, *args or [1.0])
    while nodes := closed(view):
        ask(view, group=nodes[0].name, open=True)
    shown = drawn(view)
    operators = [node for node in shown.nodes if node.kind == "operator"]
    stack = [(np.inf, root := [])]
    for part in sorted(shown.frames + operators, key=lambda part: part.y):
        while part.y > stack[-1][0]:
            stack.pop()
        stack[-1][1].append(contents := "." if part in operators else [part.label])
        if contents != ".":
            stack.append((part.y + part.height, contents))
    return root


def closed(view):
    return [node for node in drawn(view).nodes if node.kind == "group"]


def test_each_call_is_a_group_of_its_own():
    assert outline(lambda x: block(x) + block(x)) == [["block", *"..."], ["block", *"..."], "."]
    assert outline(wb.jit(lambda x: 2 * block(x))) == [["block", *"..."], "."]


@needs_tracing
def test_iterations_are_counted_whatever_they_hold():
    def one_operator(x):
        for _ in range(3):
            x = np.sin(x)
        return x

    def other_branch_each_time(x):
        for i in range(2):
            if i == 0:
                x = 2 * np.sin(x)
                continue
            x = 2 * np.cos(x)
        return x

    def nothing_between_inner_loops(x):
        for _ in range(2):
            for _ in range(3):
                x = np.sin(x)
        return x

    def until(x):
        while x < 3:
            x = x + 1
        return x

    inner = "for loop, 3 iterations"
    assert outline(one_operator) == [[inner, *"..."]]
    assert outline(other_branch_each_time) == [
        ["for loop, 2 iterations", ["iteration 1", *".."], ["iteration 2", *".."]]
    ]
    assert outline(nothing_between_inner_loops) == [
        [
            "for loop, 2 iterations",
            [f"iteration 1: {inner}", *"..."],
            [f"iteration 2: {inner}", *"..."],
        ]
    ]
    assert outline(until)[0][0].startswith("while loop")
    assert outline(lambda x: [x * i for i in range(3)][-1]) == [
        ["comprehension, 3 iterations", *"..."]
    ]


@needs_tracing
def test_a_function_made_in_a_loop_is_not_in_that_loop():
    for scale in (2.0,):
        assert outline(lambda x, scale=scale: scale * np.sin(x)) == [".", "."]


def test_the_trace_function_is_left_as_it_was():
    def failing(x):
        for _ in range(2):
            x = np.sin(x)
        raise KeyError

    def debugger(*event):
        return None

    before = sys.gettrace()
    with pytest.raises(KeyError):
        wb.viz.tape(failing, 1.0)
    assert sys.gettrace() is before
    sys.settrace(debugger)
    try:
        assert outline(loop, 0.1, 1.0, wb.Const(2))[0][0] == "for loop, 2 iterations"
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)


def test_deep_recursion_is_drawn():
    def down(x, depth):
        return down(np.sin(x), depth - 1) if depth else x

    assert scene(down, 1.0, wb.Const(300)).summary == "1 input, 300 operators"


def test_layers_are_groups_and_the_librarys_functions_start_closed():
    model = wb.nn.Chain(wb.nn.Dense(2, 3, wb.nn.relu), wb.nn.Dense(3, 1))
    ps, st = wb.nn.setup(0, model)
    view = wb.viz.tape(lambda ps: model(np.ones((4, 2)), ps, st)[0].sum(), ps)
    assert [frame.label for frame in drawn(view).frames] == ["Chain", "Dense", "Dense"]
    assert [node.label for node in closed(view)] == ["relu → v4"]


def test_a_long_loop_opens_in_stretches_and_its_numbers_stay_right():
    view = wb.viz.tape(loop, 0.001, 1.0, wb.Const(1000))
    slope = f"{wb.grad(loop)(0.001, 1.0, 1000):.4g}"
    assert [node.label for node in closed(view)] == [
        "iterations 2 to 999 → v2997",
        "iteration 1,000 → v3000",
    ]
    assert drawn(view).notes[0].text.startswith("2,997 operators collapsed into 2 nodes")
    text = repr(view)
    assert "2,960 operators" in text and "only the first and last 20 are listed" in text
    for expected in (
        "iterations 2 to 101",
        "iterations 2 to 11",
        "iteration 2",
        "iterations 12 to 21",
    ):
        ask(view, group=closed(view)[0].name, open=True)
        assert any(node.label.startswith(f"{expected} →") for node in closed(view))
        assert last_shown(drawn(view))[0] == slope
    ask(view, group=drawn(view).frames[0].key, open=False)
    assert [node.label for node in closed(view)] == ["for loop, 1,000 iterations → v3000"]
    assert repr(view) == text


def test_a_long_stretch_with_no_loop_in_sight_is_grouped_too():
    def chain(count):
        return scene(eval(f"lambda x: x{' * 1.0' * count}"), 1.0)

    assert len(chain(MOST_OPERATORS).nodes) == 1 + MOST_OPERATORS
    assert len(chain(MOST_OPERATORS + 1).nodes) == 2 + 2 * OPERATORS_AT_EACH_END


def test_opening_beyond_the_limit_closes_the_earliest():
    part = eval(f"lambda x: x{' * 1.0' * 60}")
    view = wb.viz.tape(lambda x: part(part(part(x))), 1.0)
    keys = [node.name for node in closed(view)]
    for key in keys:
        ask(view, group=key, open=True)
    assert [frame.key for frame in drawn(view).frames] == keys[1:]
    assert len(drawn(view).nodes) <= MOST_NODES


def test_a_checkpointed_part_is_dropped_and_recomputed():
    view = wb.viz.tape(*CASES["checkpoints"])
    shown = drawn(view)

    def names(nodes):
        return " ".join(shown.nodes[node].name for node in nodes)

    events = [
        f"{step.sweep} {names(step.discarded or step.computed or [step.node])}"
        for step in shown.steps[1:]
        if step.sweep != "forward"
    ]
    assert events == [
        *("drop v1 v2", "drop v4 v5", "drop v6 v7", "seed v9", "backward v9"),
        *("recompute v6 v7", "backward v8", "backward v7"),
        *("recompute v4 v5", "backward v6", "backward v5", "backward v4"),
        *("recompute v1 v2", "backward v3", "backward v2", "backward v1"),
    ]
    assert all(frame.recomputed and frame.label.endswith(", recomputed") for frame in shown.frames)
    ask(view, group=shown.frames[0].key, open=False)
    assert [(n.label, n.tag) for n in closed(view)] == [("checkpointed block → v3", "recomputed")]
    ask(view, wrt=0)  # Forward mode computes nothing twice.
    assert "recomputed" not in str(synced(view)).replace("'recomputed': False", "")


def test_a_checkpointed_part_that_no_sweep_reaches_is_not_called_recomputed():
    shown = scene(lambda x: wb.checkpointed(block, x), np.ones(2))
    assert [node.label for node in shown.nodes] == ["x", "v1 = checkpointed(x)"]
    assert not any(frame.recomputed for frame in shown.frames)


@pytest.mark.parametrize("call", CASES.values(), ids=CASES)
def test_frames_nest_and_nothing_runs_through_a_frame_or_a_heading(call):
    shown = scene(*call)

    def sides(each):
        return each.x, each.y, each.x + each.width, each.y + each.height

    def apart(a, b):
        return a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]

    def inside(a, b):
        return b[0] < a[0] and b[1] + HEADING_HEIGHT <= a[1] and a[2] < b[2] and a[3] < b[3]

    frames, boxes = list(map(sides, shown.frames)), list(map(sides, shown.nodes))
    for outer, inner in (*combinations(frames, 2), *product(frames, boxes)):
        assert apart(outer, inner) or inside(inner, outer)
    assert all(
        0 <= x0 < x1 <= shown.width and y1 <= shown.height for x0, _, x1, y1 in frames + boxes
    )
    for frame, edge in product(shown.frames, shown.edges):
        heading = (
            0,
            frame.y,
            frame.x + 25 + len(frame.label) * SMALL_CHAR_WIDTH,
            frame.y + HEADING_HEIGHT,
        )
        for (x0, y0), (x1, y1) in pairwise(edge.points):
            assert y0 < y1 and apart(heading, (min(x0, x1), y0, max(x0, x1), y1))
