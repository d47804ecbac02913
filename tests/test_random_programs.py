"""Random programs, held to NumPy, to finite differences, and to themselves in every mode."""

import functools
import operator
import textwrap

import numpy as np
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import workbench as wb
import workbench.numpy as wnp
from tests.harness import check, normal


def written(a, b):
    a = a.copy()
    a[1, ::2] = b[0, :2]
    a[[0, 2]] *= b[1]
    view = a.T[1]
    view += b[2, 2]
    return a


def settled(a, b):
    """A number of steps that depends on the numbers, and is constant near most of them."""
    start = 2 + np.sin(np.sum(wb.stop_gradient(b))), a
    return wb.while_loop(lambda c: c[0] > 0.61, lambda c: (c[0] / 2, np.sin(c[1] + b.T)), start)[1]


@wb.custom_jvp
def foreign_sin(x):
    return wb.callback(np.sin, x, x)


foreign_sin.defjvp(lambda x, t: (foreign_sin(*x), foreign_sin(x[0] + np.pi / 2) * t[0]))


def scanned(a, b):
    carry, rows = wb.scan(lambda c, row: (np.sin(c) * row + b[0], c * row), b[1], a)
    return rows + carry


# Each is smooth, and keeps 3 x 3 arrays of moderate numbers so.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract a row": lambda a, b: a - b[0],
    "multiply": lambda a, b: np.tanh(a * b),
    "divide": lambda a, b: a / (1 + b**2),
    "power": lambda a, b: (2 + np.sin(a)) ** np.cos(b),
    "softplus": lambda a, b: np.logaddexp(a, b[:, :1]),
    "softmax": lambda a, b: np.exp(a - a.max()) / np.sum(np.exp(a - a.max()), 1, keepdims=True),
    "norm": lambda a, b: np.log1p(np.sqrt(1 + np.sum(a * a, 0))) * np.cos(b),
    "matmul": lambda a, b: np.sin(a @ b.T / 3),
    "outer": lambda a, b: np.sin(np.outer(a[:, 1], b.mean(0))),
    "einsum": lambda a, b: np.tanh(np.einsum("ij,kk->ji", a, b) / 3),
    "solve": lambda a, b: np.linalg.solve(4 * np.eye(3, dtype=a.dtype) + np.tanh(a), b),
    "reshape": lambda a, b: a.T.reshape(9)[::-1].reshape(3, 3),
    "join": lambda a, b: np.concatenate([a[2:], b[::-2]]),
    "gather": lambda a, b: a[np.array([[2], [2], [0]]), np.array([1, -1, 1])],
    "where": lambda a, b: np.where(np.tri(3, dtype=bool), a, b),
    "cumsum": lambda a, b: np.cumsum(a, 1) / 3,
    "write": lambda a, b: np.tanh(written(a, b)),
    "scan": lambda a, b: np.tanh(scanned(a, b)),
    "cond": lambda a, b: wb.cond(
        np.sum(a * a) < 1e9, lambda: np.cos(a) - b, lambda: np.log(-(a * a))
    ),
    "while_loop": settled,
    "callback": lambda a, b: foreign_sin(a + b[0]),
    "checkpointed": lambda a, b: wb.checkpointed(lambda a: np.sin(a) * np.cos(b), a),
    "vmap": lambda a, b: wb.vmap(lambda x, y: np.tanh(x * y[0]), (1, 0))(a, b),
    "jit": wb.jit(lambda a, b: np.sin(a - b)),
    "grad": lambda a, b: wb.grad(lambda x: np.sum(np.sin(x) * np.cos(b - a)))(a),
    "gradient": lambda a, b: wb.gradient(lambda x: np.sum(np.tanh(x + b.T)), a)[0],
    "jvp": lambda a, b: wb.jvp(lambda x: np.sin(x + b), (a,), (np.cos(b),))[1],
}

earlier = st.integers(0, 3)
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=2, max_size=6
)


repeatably = functools.partial(
    settings,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@repeatably(max_examples=60)
@given(programs, st.integers(0, 1000))
def test_all_modes_agree(program, seed):
    def f(x, y):
        values = [x, y]
        for name, first, second in program:
            a, b = (values[-1 - back % len(values)] for back in (first, second))
            values.append(STEPS[name](a, b))
        return values[-1] + values[-2]

    check(f, normal(3, 3, seed=seed), normal(3, 3, seed=seed + 1))


# A program with writes keeps three lists of variables: 3 x 3 grids, rows of 3, and cells with no
# axes, which may be arrays or scalars. Each statement gets one of each, and may add a variable.


def update_slice(grid, row, cell):
    row[1:-1] += 0.1 * np.diff(row, 2)


def swap_rows(grid, row, cell):
    grid[0], grid[2] = grid[2], grid[0]


def update_cell(grid, row, cell):
    cell *= np.cos(row[1])
    return cell


STATEMENTS = {
    "a new grid": lambda grid, row, cell: np.sin(grid * row + cell),
    "a new row": lambda grid, row, cell: np.tanh(grid @ row),
    "a scalar": lambda grid, row, cell: np.sin(row[0] * cell),
    "a new cell": lambda grid, row, cell: np.where(cell > -99, cell, row[0]),
    "a copy": lambda grid, row, cell: grid.copy(),
    "an alias": lambda grid, row, cell: cell,
    "a transpose": lambda grid, row, cell: grid.T,
    "a flip": lambda grid, row, cell: row[::-1],
    "a column": lambda grid, row, cell: grid[:, 1],
    "a view of a cell": lambda grid, row, cell: row[2, ...],
    "a squeeze": lambda grid, row, cell: np.squeeze(grid[:1, 1:2]),
    "set a row": lambda grid, row, cell: operator.setitem(grid, 1, np.cos(row)),
    "set from a view": lambda grid, row, cell: operator.setitem(grid, (..., 0), row),
    "set an element": lambda grid, row, cell: operator.setitem(row, 0, cell),
    "set a constant": lambda grid, row, cell: row.fill(0.5),
    "scatter": lambda grid, row, cell: np.add.at(grid, ([0, 0, 2], [1, 1, 0]), np.sin(row)),
    "scale": lambda grid, row, cell: operator.imul(grid, np.cos(cell)),
    "out": lambda grid, row, cell: np.sin(grid[0], out=row),
    "update a slice": update_slice,
    "update a cell": update_cell,
    "swap rows": swap_rows,
}


def run(program, variables):
    """Run statements on the lists of cells, rows and grids, and give those lists."""
    for name, *rest in program:
        if name in BLOCKS:
            BLOCKS[name](functools.partial(run, *rest), variables)
            continue
        picked = (each[-1 - back % len(each)] for each, back in zip(variables, rest, strict=True))
        if (made := STATEMENTS[name](*reversed(list(picked)))) is not None:
            variables[np.ndim(made)].append(made)
    return variables


def total(variables):
    return sum(np.sin(x + i) for i, x in enumerate(wb.tree_leaves(variables))) / 9


def on_copies(transform):
    """A block for a transform that keeps writes to itself. It adds a grid."""

    def block(body, variables):
        def function(cell, row, grid):
            return total(body([[wnp.copy(x)] for x in (cell, row, grid)]))

        variables[2].append(transform(function, *(each[-1] for each in variables)))

    return block


def capturing(body, variables):
    wb.checkpointed(lambda: body(variables))


def returning_one(body, variables):
    """Only the last row comes out, and the writes."""
    rows = wb.checkpointed(lambda *lists: body([list(x) for x in lists])[1][-1:], *variables)
    variables[1] += rows


def with_a_rule(function, *args):
    custom = wb.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: wb.jvp(function, primals, tangents))
    return custom(*args)


BLOCKS = {
    "checkpointed with arguments": lambda body, variables: wb.checkpointed(body, variables),
    "checkpointed that captures": capturing,
    "checkpointed that drops variables": returning_one,
    "jit": on_copies(lambda f, *args: wb.jit(f)(*args)),
    "scan": on_copies(lambda f, c, r, g: wb.scan(lambda g, r: (f(c, r, g), None), g, g[:2] * r)[0]),
    "cond": on_copies(lambda f, *args: wb.cond(args[0] < 1e9, f, lambda c, r, g: g, *args)),
    "while_loop": on_copies(
        lambda f, c, r, g: wb.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, f(c, r, s[1])), (0, g)
        )[1]
    ),
    "custom_jvp": on_copies(with_a_rule),
}

statements = st.recursive(
    st.tuples(st.sampled_from(list(STATEMENTS)), earlier, earlier, earlier),
    lambda inner: st.tuples(st.sampled_from(list(BLOCKS)), st.lists(inner, min_size=1, max_size=4)),
    max_leaves=5,
)


SLICE = ("update a slice", 0, 0, 0)


@repeatably(max_examples=20)
@example([("checkpointed with arguments", [SLICE])])
@example([("checkpointed that captures", [("scan", [("checkpointed that captures", [SLICE])])])])
@given(st.lists(statements, min_size=2, max_size=5))
def test_writes_reach_their_aliases_in_all_modes(program):
    def f(x):
        grid = x.copy()
        return total(run(program, [[np.copy(x[0, 0])], [grid[1]], [grid]]))

    check(f, normal(3, 3))


# A program with control flow is Python's text. It has vectors u and v of n numbers, a grid g with
# two such rows, a number s and an index i. `asked` notes each answer that steers it.

RAMP = np.arange(4) / 97  # It breaks ties.
LINES = [
    "s = np.sin(s + u[i] * v[i - 1])",
    "s = np.tanh(np.mean(u * v) + s)",
    "s = np.cos(g[1, i - 1 : i + 2] @ u[:3])",
    "u[i] = 0.6 * u[i - 1] + 0.3 * np.sin(v[i + 1] + s)",
    "v[i] *= np.cos(u[-i])",
    "u[i], u[i + 1] = u[i + 1], u[i]",
    "g[0, i] += 0.1 * np.sin(g[1, i - 1])",
    "g[:, i] = 0.5 * (g[::-1, i - 1] + s)",
    "u[i - 1 : i + 2] = np.sin(v[i - 1 : i + 2] + s)",
    "u[1:] = u[:-1]",
    "v[1:-1] += 0.1 * np.diff(v, 2)",
    "g.T[i] -= 0.1 * np.tanh(u[:2])",
    "g[1][::-1][i] = s",
    "w = v[i:]; w[0] = 0.5 * (w[1] + u[0])",
    "w = u.copy(); u[i] = s; v[i] = 0.5 * (w[i] + u[i - 1])",
    "w = u[i]; u[i] = 0.25; s = np.sin(w + s)",
    "u[[i, 0, -1]] = v[[i - 1, i - 1, 2]] * s",
    "u = g[0]",
    "v = g[1, ::-1]",
    "u, v = v, u",
    "v = u[::-1]",
    "u = u.copy()",
    "v = np.sin(u + v)",
    "m = asked(u > 0.313); u[m] = np.sin(u[m] * s)",
    "m = asked(v < 0.127); s = np.tanh(s + np.sum(u[m] ** 2) / n)",
    "m = asked(g > 0.419); g[m] *= 0.7",
    "v[asked(u < -0.211)] = 0.4",
    "(j,) = np.nonzero(asked(u[:4] > 0.053)); s = np.sin(s + np.sum(v[j] * j) + len(j))",
    "j = asked(np.argmax(u[:4] + RAMP)); v[j] = np.cos(u[j + 1])",
    "j = asked(np.argmax(v[:4] + RAMP)); s = np.sin(np.sum(u[j : j + 2]))",
    "j = int(asked(np.floor(1.913 + 1.7 * np.sin(s)))); u[j] = np.sin(v[j] + j)",
    "s = np.sin(wb.cond(np.sum(u * u) < 1e9, lambda: u[i] * s, lambda: v[0]))",
    "s, w = wb.scan(lambda c, y: (np.sin(c + y), c), s, u[:3]); v[:3] = w",
    "s = np.sin(wb.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * v[i]), (0, s))[1])",
    "t = 2 + np.sin(s); asked(np.ceil(np.log2(t / 0.613))); "
    "s = np.sin(wb.while_loop(lambda t: t > 0.613, lambda t: t / 2, t) + s)",
    "u[:3] = wb.while_loop(lambda c: c[0] < 2, "
    "lambda c: (c[0] + 1, foreign_sin(c[1] + s)), (0, v[:3]))[1]",
    "v[i] = foreign_sin(u[i] + s)",
    "j = asked(wb.callback(np.argmax, 0, u[:4] + RAMP)); v[j] = np.cos(u[j + 1])",
    "wb.callback(note, None, wb.stop_gradient(s + u[i]))",
]
CONDITIONS = [
    "s > 0.217",
    "u[i] > v[i - 1] + 0.031",
    "np.mean(u) < 0.093",
    "np.any(g[:, i] > 0.83)",
]
#: {0} and {1} are blocks, {2} is a condition, and {3} makes a variable's name unique.
CONTROL = [
    "if asked({2}):\n{0}\nelse:\n{1}",
    "if asked({2}):\n{0}\n    return result(u, v, g, s)",
    "t{3} = 1.5 + np.sin(3 * s)\nwhile asked(t{3} > 0.613):\n{0}\n    t{3} = 0.6 * t{3}\ns = s * t{3}",
    "for i in range(1, 4):\n{0}",
    "for i in range(4, 0, -1):\n{0}\n    if asked({2}):\n        break\n{1}",
    "for i in range(1, 4):\n    if asked({2}):\n        continue\n{0}",
]
PROGRAM = """def f(x):
    u, v, g, s, i = x.copy(), np.cos(x), np.stack([np.sin(2 * x), x / 2]), x[0], 2
{}
    return result(u, v, g, s)"""


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def compound(inner):
    def text(template, first, second, condition):
        blocks = indented(first), indented(second)
        return template.format(*blocks, condition, len(blocks[0]))

    block = st.lists(inner, min_size=1, max_size=3)
    return st.builds(text, st.sampled_from(CONTROL), block, block, st.sampled_from(CONDITIONS))


simple = st.sampled_from(LINES)
pieces = st.lists(simple | compound(simple | compound(simple)), min_size=1, max_size=4)
#: Its graph has thousands of nodes.
long_loop = st.builds(
    lambda body: f"for k in range(240):\n    i = 1 + k % (n - 2)\n{indented([LINES[3], *body])}",
    st.lists(simple, min_size=1, max_size=2),
)


def check_control_flow(lines, n, seed):
    notes = []

    def result(u, v, g, s):
        return np.mean(np.sin(u + 2 * v + g * np.arange(1, n + 1) / n)) + s

    def defined(asked):
        names = {**globals(), "n": n, "result": result, "asked": asked, "note": notes.append}
        exec(PROGRAM.format(indented(lines)), names)
        return names["f"]

    def plain(x):
        answers = []
        return defined(lambda y: (answers.append(y.tobytes()), y)[1])(x), answers

    def forward(x, direction):
        return wb.jvp(f, (x,), (direction,))

    f, points, direction = defined(lambda y: y), normal(3, n, seed=seed), normal(n, seed=seed + 1)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-9)
    expected = []
    for x in points:
        (value, path), (above, after), (below, before) = (
            plain(x + h * direction) for h in (0, 1e-6, -1e-6)
        )
        notes.clear()
        found, gradient = wb.value_and_grad(f)(x)
        noted = notes.copy()
        close([found, *forward(x, direction)], [value, value, gradient @ direction])
        if before == path == after and abs(gradient @ direction) < 100:  # Some loops are chaotic.
            close(gradient @ direction, (above - below) / 2e-6, rtol=1e-4, atol=1e-6)
        expected.append((value, gradient, noted))
    want = [value, gradient @ direction, wb.hvp(f, x, direction) @ direction]
    for run in (lambda g: g, wb.jit):
        notes.clear()
        close(run(lambda x: wb.taylor(f, x, direction, order=2))(x), want)
        close(notes, noted)
    compiled = [wb.jit(each) for each in (f, wb.grad(f), forward)]
    for _ in range(4):  # The last round runs merged plans.
        for x, (value, gradient, noted) in zip(points, expected, strict=True):
            notes.clear()
            close(compiled[0](x), value)
            close(compiled[1](x), gradient)
            close(compiled[2](x, direction), [value, gradient @ direction])
            close(notes, 3 * noted)


@repeatably(max_examples=12)
@example(
    [*LINES[-5:], CONTROL[0].format(*map(indented, (LINES[-2:], LINES[-5:-3])), "s > 0")], 6, 0
)
@given(pieces, st.sampled_from([6, 1100]), st.integers(0, 1000))
def test_branches_masks_and_loops_agree_with_numpy_in_all_modes(lines, n, seed):
    check_control_flow(lines, n, seed)


@repeatably(max_examples=2)
@given(st.lists(simple, max_size=2), long_loop, st.sampled_from([1100, 6]), st.integers(0, 1000))
def test_long_loops_agree_with_numpy_in_all_modes(before, loop, n, seed):
    check_control_flow([*before, loop], n, seed)
