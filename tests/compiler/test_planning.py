"""What planning makes of a graph, seen in its steps."""

import numpy as np
import pytest

import workbench as wb
from tests.harness import normal
from workbench.compiler import arena
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.plan import Plan
from workbench.compiler.fusion import Group, fuse
from workbench.compiler.program import Loop, every_item


def plan(f, *args):
    return Plan(wb.extend.stage(f, *args).graph)


def kinds(f, *args):
    return [step.kind for step in plan(f, *args).program.steps]


def groups(f, *args):
    return [item for item in every_item(fuse(plan(f, *args).steps)) if type(item) is Group]


def test_common_dead_and_constant_work_is_dropped():
    def f(x):
        np.cos(x)
        return (np.sin(x) + x) * (x + np.sin(1.0 * wb.stop_gradient(x))) * np.exp(0.0)

    assert kinds(f, normal(3)) == ["map"] * 3


def test_views_and_transposes_move_nothing():
    assert kinds(lambda x: x.T[1:, ::-1][None] * 2, normal(3, 4)) == ["map"]
    assert kinds(lambda x: x.reshape(60, 20).T @ x.reshape(60, 20), normal(30, 40)) == ["product"]


def test_the_arena_is_reused():
    def f(x):
        for _ in range(100):
            x = np.sin(x)
        return x

    offsets, size = arena.assign(plan(f, normal(1024)).program.steps)
    assert len(set(offsets.values())) == 2 and size == 2 * (8 * 1024 + arena._STAGGER)


def test_a_chain_and_its_sum_are_one_kernel_that_stores_nothing():
    *_, group = groups(lambda x, b: np.sum(np.tanh(x + b) ** 2, axis=1), normal(20, 40), normal(40))
    assert (len(group.steps), len(group.private)) == (4, 3)


def test_a_sum_of_products_has_one_result():
    steps = plan(lambda x, y: x @ y + y @ x, normal(20, 20), normal(20, 20) + 1).program.steps
    assert [(step.kind, step.accumulates) for step in steps] == [
        ("product", False),
        ("product", True),
    ]
    assert steps[0].views[0].buffer is steps[1].views[0].buffer


def test_one_matrix_against_a_stack_of_vectors_is_one_product():
    steps = plan(lambda w, x: w @ x, normal(40, 30), normal(20, 30, 1)).program.steps
    assert [step.shape for step in steps if step.kind == "product"] == [(20, 40, 30)]


def test_only_large_products_go_to_blas():
    assert kinds(lambda x: x @ x.T, np.ones((1300, 1300))) == ["blas"]


def test_the_gradient_of_single_elements_does_not_copy_the_array_for_each():
    steps = plan(wb.grad(lambda x: sum(x[i] ** 2 for i in range(50))), normal(1000)).program.steps
    assert sum(step.views[0].size for step in steps) < 2000


def test_a_scan_on_small_arrays_is_one_kernel():
    def f(u):
        return wb.scan(lambda u, _: (np.stack([u[1], np.sin(u[0])]), np.sum(u)), u, None, 100)

    (row,) = [row for row in plan(f, normal(2)).fused_table().rows if type(row.item) is Loop]
    assert row.is_fused


def test_what_does_not_change_is_done_before_a_scan():
    def f(w, xs):
        return wb.scan(lambda h, x: (h * np.exp(w) + x, None), w, xs)[0]

    (loop,) = [item for item in plan(f, normal(9), normal(5, 9)).steps if type(item) is Loop]
    assert "exp(x)" not in [step.scalar.expression for step in loop.bodies[0]]


@pytest.mark.parametrize("rows", [10_000, 10_007])
def test_blocks_keep_the_intermediates_of_many_rows_out_of_memory(rows):
    def loss(w, x):
        return np.sum(np.tanh(np.tanh(x @ w) @ w))

    made = plan(wb.grad(loss), normal(32, 32), normal(rows, 32))
    assert sum(type(item) is Blocks for item in made.steps) == 1
    assert made.executable.table.frame_bytes < rows * 32 * 8 / 2


@pytest.mark.parametrize("scaled", [np.negative, lambda y: 3 * y, lambda y: y / 3])
def test_the_scaled_cotangent_of_a_sum_is_one_number(scaled):
    graph = wb.extend.stage(wb.grad(lambda x: np.sum(scaled(np.sin(x)))), np.ones(1000)).graph
    constants = [
        x.constant for node in graph.nodes for x in node.operands if x.constant is not None
    ]
    assert constants and not any(any(np.asarray(each).strides) for each in constants)


@pytest.mark.parametrize("factors", [[0.0, -0.0, 0.0], [2.0, 3.0, 2.0], [np.nan] * 3, [-0.0] * 3])
def test_a_constant_that_only_looks_like_one_number_is_kept(factors):
    factors = np.array(factors)
    np.testing.assert_array_equal(result := wb.jit(lambda x: x * factors)(np.ones(3)), factors)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(factors))


def test_a_cheap_large_array_is_computed_again_and_not_stored():
    def f(x):
        shifted = x - np.mean(x)
        return shifted / np.max(shifted)

    assert plan(f, np.ones(10**6)).executable.table.frame_bytes < 10**6


def test_checkpointing_saves_memory_when_compiled():
    def loss(x, run):
        def block(x):
            for _ in range(8):
                x = np.tanh(x - np.mean(x))
            return x

        for _ in range(8):
            x = run(block, x)
        return np.sum(x)

    plain, saving = (
        plan(wb.grad(lambda x, run=run: loss(x, run)), normal(50_000)).executable.table.frame_bytes
        for run in (lambda f, x: f(x), wb.checkpointed)
    )
    assert saving < plain / 2.5
