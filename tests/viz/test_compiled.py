"""The compiled view, without a browser."""

import collections
import itertools
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import drawn, send, synced
from workbench.compiler import report
from workbench.compiler.cpu import processor
from workbench.core.errors import UnsupportedError
from workbench.viz._compiled import data

RNG = np.random.default_rng(0)
X = np.linspace(0.1, 1, 100)


def loss(w, x, y):
    h = np.sin(x @ w)
    return np.mean((h - y) ** 2)


def batch(rows):
    return RNG.normal(size=(16, 8)), RNG.normal(size=(rows, 16)), RNG.normal(size=(rows, 8))


def pendulum(angle, pushes):
    def step(state, push):
        angle, speed = state
        speed = speed + 0.01 * (push - np.sin(angle))
        return (angle + 0.01 * speed, speed), angle

    return wb.scan(step, (angle, 0.0), pushes)[1]


def boxes(pictures):
    return {box.text: box for picture in pictures for box in picture.boxes}


def lines_of(view, kernel):
    return [drawn(view).lines[place].text.strip() for place in kernel.lines]


def ask(view, number, language):
    ((answer,),) = send(view, number=number, language=language)
    return answer


def test_what_the_passes_did_to_each_operator():
    def f(x):
        np.cos(x)
        return np.exp(x) * 1.0 + np.exp(x) * x**2

    scene = drawn(wb.viz.compiled(wb.jit(f), X))
    assert {text: box.tag for text, box in boxes(scene.before).items()} == {
        "x": "",
        "t1 = cos(x)": "unused",
        "t2 = exp(x)": "",
        "t3 = t2 * 1": "is t2",
        "t4 = exp(x)": "is t2",
        "t5 = x ** 2": "rewritten",
        "t6 = t4 * t5": "",
        "t7 = t3 + t6": "result",
    }
    assert {text: (box.tag, box.kernels) for text, box in boxes(scene.after).items()} == {
        "x": ("", []),
        "t2 = exp(x)": ("register", [1]),
        "t5 = square(x)": ("register", [1]),
        "t6 = t2 * t5": ("register", [1]),
        "t7 = t2 + t6": ("result", [1]),
    }
    assert scene.summary == "7 operators as traced, 4 after the passes, in 1 kernel"
    assert scene.passes == "1 unused, 1 rewritten, 2 merged"
    assert scene.kernels[0].in_registers == ["t2", "t5", "t6"]


def test_a_checkpoint_is_inlined_and_a_sum_of_products_merged():
    def f(a, b):
        return wb.checkpointed(lambda a, b: a @ b + b @ a, a, b)

    scene = drawn(wb.viz.compiled(f, *RNG.normal(size=(2, 16, 16))))
    assert "inlined" in [box.tag for box in scene.before[0].boxes]
    (merged,) = (box for box in scene.after[0].boxes if box.tag == "result")
    assert re.fullmatch(r"t\d = t\d \+ [ab] @ [ab]", merged.text) and merged.kernels


class Flat(dict):
    """An array that the shown code may write into, or a sequence of them."""

    def __missing__(self, place):
        return self.setdefault(place, Flat())


def run_shown_code(view, arguments, result):
    """Run the view's loops as Python, and give the array called `result`."""
    code = "\n".join(kernel.code for kernel in drawn(view).kernels)
    names = {name: Flat() for name in re.findall(r"\b([tu]\d+[a-z]?)\[", code)}
    names |= {name: x.ravel() if np.ndim(x) else x for name, x in arguments.items()}
    names |= {"np": np, "exp": np.exp, "maximum": max, "float32": np.float32, "inf": math.inf}
    names |= {"float64": float, "sin": np.sin, "cos": np.cos}
    exec(code, names)
    found = names[result]
    return [found[i] for i in range(len(found))] if isinstance(found, Flat) else [found]


@pytest.mark.parametrize(
    ("f", "arguments"),
    [
        (wb.grad(loss), dict(zip("wxy", batch(40), strict=True))),
        (lambda a: np.max(np.exp(a.T[::-1, 1:]) - 2, axis=0), {"a": RNG.normal(size=(9, 12))}),
        (lambda i, j: np.where(i > j, -i, np.maximum(j, -0.5)), {"i": X, "j": X[::-1] - 0.6}),
        (lambda t1: (t1[:, None] * t1).sum(1), {"t1": X[:3]}),
        (lambda x: np.sum(x * x), {"x": np.linspace(0, 1, 200, dtype=np.float32)}),
        (lambda x: np.concatenate([x * 2, -x]), {"x": X}),
    ],
)
def test_the_loops_that_it_shows_compute_the_function(f, arguments):
    view = wb.viz.compiled(f, *arguments.values())
    texts = (box.text for box in drawn(view).after[0].boxes)
    result = list(itertools.takewhile(lambda text: "sum_to_check" not in text, texts))[-1].split()[
        0
    ]
    expected = np.ravel(f(*arguments.values()))
    np.testing.assert_allclose(run_shown_code(view, arguments, result), expected, rtol=1e-6)


def test_a_tiny_scan_is_one_kernel_with_its_loop():
    view = wb.viz.compiled(pendulum, 1.0, X)
    (scan,) = (kernel for kernel in drawn(view).kernels if kernel.shape == "100 iterations")
    assert scan.code.startswith("for step in range(100):") and "pushes[step]" in scan.code
    assert [picture.caption for picture in drawn(view).after] == ["", "t1, each iteration"]
    shown = run_shown_code(view, {"angle": 1.0, "pushes": X}, "t3")
    np.testing.assert_allclose(shown, pendulum(1.0, X))


def test_a_scan_in_a_scan_counts_its_own_iterations():
    def f(x, us, vs):
        def outer(c, u):
            return wb.scan(lambda d, v: (d * v + u, None), c, vs)

        return wb.scan(outer, x, us)[0]

    view = wb.viz.compiled(f, X, X[:4], X[:3])
    assert "for step in range(4):" in repr(view) and "  for step2 in range(3):" in repr(view)
    for shown in (repr(view), " ".join(boxes(drawn(view).after))):
        assert "* vs[step2]" in shown and "+ us[step]" in shown


def test_a_scans_variable_is_not_named_like_an_argument():
    def f(step, us):
        return wb.scan(lambda c, u: (c + step * u, c), 0.0, us)[1]

    view = wb.viz.compiled(f, 0.5, X)
    for shown in (repr(view), " ".join(boxes(drawn(view).after))):
        assert "step * us[step2]" in shown
    np.testing.assert_allclose(run_shown_code(view, {"step": 0.5, "us": X}, "t2"), f(0.5, X))


def test_no_loop_variable_is_named_like_an_argument_with_fields():
    pair = collections.namedtuple("Pair", "a b")(X, X)
    view = wb.viz.compiled(lambda i: i.a * i.b, pair)
    assert "t1[j] = i.a[j] * i.b[j]" in repr(view)


def test_the_scan_of_a_backward_sweep_counts_down():
    view = wb.viz.compiled(wb.grad(lambda a, pushes: pendulum(a, pushes).sum()), 1.0, X)
    assert re.findall(r"for step in (.*):", repr(view)) == ["range(100)", "reversed(range(100))"]
    assert not any("1.0[step]" in text for text in boxes(drawn(view).after))


def test_loops_and_branches_head_their_kernels():
    def f(x, us):
        def step(c, u):
            return wb.cond(u > 0, lambda c: c * u, np.exp, c), None

        return -wb.scan(step, x, us)[0]

    kernels = drawn(wb.viz.compiled(f, X, X[:5])).kernels
    assert [heading for kernel in kernels for heading in kernel.headings] == [
        "for step in range(5)", "if t3", "else",
    ]  # fmt: skip
    depths = {kernel.operators.split(",")[0]: kernel for kernel in kernels}
    assert [depths[x].depth for x in ("greater", "multiply", "exp", "negative")] == [1, 2, 2, 0]
    assert depths["exp"].share == 0 < depths["multiply"].share


def test_backward_operators_have_the_lines_of_their_rules():
    view = wb.viz.compiled(wb.grad(loss), *batch(64))
    assert [lines_of(view, kernel) for kernel in drawn(view).kernels] == [
        ["h = np.sin(x @ w)"],
        ["h = np.sin(x @ w)", "return np.mean((h - y) ** 2)"],
        ["h = np.sin(x @ w)"],
        [],  # The check that the gradient is finite has no line.
        [],
    ]


def recurrent(w, xs):
    def step(h, x):
        a = h @ w
        return np.tanh(a + x), None

    return np.sum(wb.scan(step, xs[0], xs)[0])


def test_a_merged_product_has_the_line_of_the_product():
    def f(a, b):
        p = a @ b
        q = b @ a
        return p + q

    scene = drawn(view := wb.viz.compiled(f, *RNG.normal(size=(2, 16, 16))))
    (merged,) = (box for box in scene.after[0].boxes if box.tag == "result")
    assert scene.lines[merged.line].text.strip() == "q = b @ a"
    assert scene.kernels[-1].operators == "matmul, add"
    assert "added to t1 in place, which gives t3" in scene.kernels[-1].how
    view = wb.viz.compiled(wb.grad(recurrent), np.eye(16), np.ones((3, 16, 16)))
    products = [kernel for kernel in drawn(view).kernels if "matmul" in kernel.operators]
    assert products[-1].operators == "matmul, add"
    assert {tuple(lines_of(view, kernel)) for kernel in products} == {("a = h @ w",)}


def halving(w, x):
    def body(x):
        return np.sin(x @ w) / 2

    return np.sum(wb.while_loop(lambda x: np.sum(x) > 1, body, x))


@pytest.mark.parametrize("f", [halving, recurrent])
def test_lines_do_not_depend_on_earlier_calls(f):
    def lines(kernels):
        return {line for kernel in kernels for line in lines_of(view, kernel)}

    gradients, args = wb.vmap(wb.grad(f), (None, 0)), (np.eye(9), np.ones((2, 3, 9)))
    gradients(*args)
    view = wb.viz.compiled(gradients, *args)
    kernels = drawn(view).kernels
    assert "gradients(*args)" not in lines(kernels)
    assert all("@ w" in " ".join(lines([x])) for x in kernels if "matmul" in x.operators)


SQUARE = RNG.normal(size=(40, 40)) + 20 * np.eye(40)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (
            wb.grad(lambda x: np.linalg.solve(x, x[0]).sum()),
            SQUARE,
            [
                ("LU factors", "40 × 40", r"t\d+a = lu\(x\)", "once for all uses"),
                ("substitution", "40 × 40", r"substitute\(t\d+a\.T, ", "transpose"),
                ("result check", "40 × 40", r"= solve\(t\d+, .*in Python", "pivot was tiny"),
            ],
        ),
        (np.linalg.inv, SQUARE[:3, :3], [("inv", "3 × 3", r"t1 = inv\(x\)", "tiny matrices")]),
        (
            np.linalg.svdvals,
            SQUARE,
            [
                ("transposing copy", "1,600", r"transposing_copy\(x\)", "rows and columns"),
                ("LAPACK", "40 × 40", r"dgesdd\(t1a\)", "by columns"),
            ],
        ),
        (np.fft.rfft, X, [("rfft", "100", r"t1 = rfft\(x\)", "2 × 5 × 5")]),
        (np.fft.fft, X[:37], [("ifft", "75", r"t2\w = ifft\(t2\w\)", "steps of fftn, for t2")]),
        (np.sort, X, [("argsort", "100", "", "merge sort"), ("gather", "100", "", "indices")]),
        (lambda x: np.convolve(x, x[:5]), X, [("convolve", "100", r"correlate\(x, ", "slides")]),
    ],
)
def test_routines_are_named_and_explained(f, x, expected):
    scene = drawn(wb.viz.compiled(lambda x: f(x), x))
    for name, shape, code, how in expected:
        alike = (each for each in scene.kernels if (each.operators, each.shape) == (name, shape))
        assert any(re.search(code, each.code) and how in each.how for each in alike), name
    computed = (box for box in scene.after[0].boxes if box.kind != "input" and box.tag != "view")
    assert all(box.kernels or box.tag == "result" for box in computed)
    assert (scene.after[0].boxes[-1].tag == "check") == ("grad" in f.__name__)


def test_an_operator_in_several_steps_has_all_their_kernels():
    scene = drawn(wb.viz.compiled(lambda x: np.fft.fft2(x), SQUARE + 0j))
    assert scene.after[0].boxes[-1].kernels == [1, 2]
    assert [kernel.code for kernel in scene.kernels] == ["t1a = fft(x)", "t1 = fft(t1a)"]


def test_long_names_stay_distinct_in_the_graphs():
    def f(ps):
        query, key = wb.tree_leaves(ps)
        return query * key

    tree = {"encoder": {"attention": {x: {"projection": {"weight": X}} for x in ("q", "k")}}}
    box = drawn(wb.viz.compiled(f, tree)).after[0].boxes[-1]
    assert box.text == "t1 = ps…['k']…['weight'] * ps…['q']…['weight']"
    assert "ps['encoder']['attention']['q']['projection']['weight']" in box.about


def objective(model, ps, st, data):
    return np.sum((data * ps["w"] - 1) ** 2), st, {}


def fitted(data, **options):
    ts = wb.TrainState(None, {"w": np.ones(3)}, {}, wb.optim.Adam(0.1))
    return wb.fit(objective, ts, data, progress=False, **options)


def test_the_plan_of_a_run_with_why_it_was_traced_again():
    run = fitted([np.ones((8, 3)), np.ones((5, 3))], epochs=2)
    reasons = [
        "Trace 1: the first call.",
        "Trace 2: `data` changed from float64[8, 3] to float64[5, 3].",
    ]
    weights = run.state.parameters["w"]
    for batch, rows in (((), 8), ((np.ones((5, 3)),), 5)):
        scene = drawn(view := wb.viz.compiled(run, *batch))
        assert scene.title == "jit(train_step(objective))" and scene.traces == reasons
        code = "\n".join(kernel.code for kernel in scene.kernels)
        for words in (f"range({rows})", "ps['w']", "moment2['w']", "settings["):
            assert words in code
        assert "return np.sum((data" in " ".join(lines_of(view, scene.kernels[1]))
    assert "not kept" in drawn(wb.viz.compiled(run, np.ones((2, 3)))).traces[-1]
    assert run.explain().splitlines() == reasons
    np.testing.assert_array_equal(run.state.parameters["w"], weights)


def test_a_run_without_a_plan_says_so(monkeypatch):
    plain = fitted([np.ones(3)], backend=wb.AutoReverse())
    assert plain.explain() == "The run does not compile."
    with pytest.raises(wb.WorkbenchError, match="no compiled step"):
        wb.viz.compiled(plain)
    monkeypatch.setattr("workbench.training.batch_data._MOST_BYTES_KEPT", 10)
    run = fitted([np.ones(3)])
    with pytest.raises(wb.WorkbenchError, match="kept no batch"):
        wb.viz.compiled(run)
    with pytest.raises(wb.WorkbenchError, match="at most one batch"):
        wb.viz.compiled(run, X, X)


def test_blocks_and_their_shares():
    kernels = drawn(wb.viz.compiled(wb.grad(loss), *batch(20_011))).kernels
    headings = [heading for kernel in kernels for heading in kernel.headings]
    assert re.fullmatch(r"\d+ blocks, on \d+ threads?", headings[0])
    inside = [kernel for kernel in kernels if kernel.depth]
    assert all(kernel.share > 0 for kernel in inside)
    assert sum(kernel.share for kernel in kernels) == pytest.approx(1)
    assert "x[block][" in inside[0].code and "_parts[part]" in inside[-1].code


def test_a_step_in_python_is_timed_too(monkeypatch):
    clock = iter(range(10**6))  # Each reading is a second after the last.
    monkeypatch.setattr(report, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(report, "_now", lambda: ((now := next(clock)) * 10**15, now))
    view = wb.viz.compiled(lambda x: np.argpartition(x * x, 1), X)
    square, sort = drawn(view).kernels
    assert (sort.shape, sort.time, sort.languages) == ("Python", "1 s", ["call"])
    assert square.share > 0 and "argpartition, in Python" in repr(view)


def test_machine_source_comes_on_demand():
    view = wb.viz.compiled(lambda x: np.cumsum(x * x + 1), X)
    assert [kernel.languages for kernel in drawn(view).kernels] == [
        ["loops", "LLVM"], ["call", "LLVM"],
    ]  # fmt: skip
    assert "fmul" in ask(view, 1, "LLVM")["code"] and "fmul" not in str(synced(view))
    assert "fadd" in ask(view, 2, "LLVM")["code"]


def test_the_simulator_has_source_and_no_times(monkeypatch):
    from workbench.compiler.cuda.launch import Launch

    def missing(self):
        raise UnsupportedError("PTX needs the cuda extra.", "Install it.")

    monkeypatch.setattr(Launch, "ptx", missing)
    view = wb.viz.compiled(wb.jit(loss, device="cuda-sim"), *batch(64))
    product, fused, _ = drawn(view).kernels
    assert (product.shape, product.languages) == ("library", ["call"])
    assert "cuda.syncthreads()" in fused.code and fused.in_registers == ["t2", "t3", "t4"]
    assert {kernel.share for kernel in drawn(view).kernels} == {None}
    assert repr(view).startswith("jit(loss) on cuda-sim: 6 operators")
    answer = ask(view, 2, "PTX")
    assert answer["failed"] and "cuda extra" in answer["code"]
    assert view.figure().axes


def test_it_says_why_each_trace_was_made_and_keeps_none():
    rate, traced = 1.0, []

    @wb.jit
    def f(x):
        traced.append(x.shape)
        return rate * x

    f(X), f(X[:5])
    assert drawn(wb.viz.compiled(f, X)).traces == f.explain().splitlines()
    assert len(traced) == 2
    rate, before = 2.0, f.explain()
    last = drawn(wb.viz.compiled(f, X)).traces[-1]
    assert last == "Trace 3: `rate` was rebound. It was made for this view, and is not kept."
    assert f.explain() == before
    np.testing.assert_array_equal(f(X), 2 * X)


def test_it_does_not_change_what_the_function_later_returns():
    weights, x = np.ones(100), X.copy()

    @wb.jit
    def f(x):
        x[0] = 7.0
        return x * weights

    wb.viz.compiled(f, x)
    assert np.array_equal(x, X) and f.explain() == "Not traced yet."
    weights[:] = 3
    first = f(x)
    assert (first[0], x[0]) == (21, 7)
    (entry,) = f._plans.entries.values()
    executable = entry.plan.executable
    wb.viz.compiled(f, x)
    assert entry.plan.executable is executable and np.array_equal(f(x), first)


def test_keywords_static_arguments_methods_and_trees():
    @dataclass
    class Scaler:
        by: float

        @wb.jit
        def apply(self, x):
            return x * self.by

    f = wb.jit(lambda p, n, *, shift: p["w"][:n] + shift, static_argnums=1)
    assert "t2[i] = p['w'][i] + shift" in repr(wb.viz.compiled(f, {"w": X}, 50, shift=1.0))
    assert "x[i] * self.by" in repr(wb.viz.compiled(Scaler(2.0).apply, X))


@pytest.mark.parametrize(
    ("f", "args"), [(lambda: None, ()), (lambda x: x, (X,)), (np.sin, (X[:0],)), (np.sin, (1.0,))]
)
def test_plans_with_little_or_nothing_in_them(f, args):
    view = wb.viz.compiled(f, *args)
    assert "Trace 1: the first call." in repr(view) and view.figure().axes


def drag(speed):
    if speed < 1:
        return 0.48 * speed
    return 24 * speed if speed < 1000 else 0.44 * speed**2


def test_it_shows_the_path_that_the_arguments_take_and_changes_nothing():
    compiled = wb.jit(drag)
    for speed in (0.5, 3.0, 0.2, 4.0, 0.1, 5.0, 0.3):
        compiled(speed)
    before = compiled.explain()
    for speed, heading, answers, last in [
        (3.0, "Path 2, 3 calls, merged", ["False", "True"], "24 * speed"),
        (0.5, "Path 1, 4 calls, merged", ["True"], "0.48 * speed"),
        (2000.0, "A new path", ["False", "False"], "0.44 * t5"),
    ]:
        view = wb.viz.compiled(compiled, speed)
        scene = drawn(view)
        (taken,) = (path for path in scene.paths if path.is_taken)
        assert (taken.heading, [x[2] for x in taken.conditions]) == (heading, answers)
        assert taken.conditions[0][1] == "if speed < 1:"
        assert f"{heading}, which these arguments take:" in repr(view)
        assert list(boxes(scene.before))[-1].endswith(last)
        assert f"guard t1 == {answers[0]}" in boxes(scene.after)
        assert ("not kept" in scene.traces[-1]) == (heading == "A new path")
        assert heading in [text.get_text() for text in view.figure().axes[0].texts]
    assert compiled.explain() == before


def test_a_loop_of_guards_takes_one_row_and_rare_paths_are_counted():
    def shrink(x):
        while x > 1:
            x = x - 1
        return x

    compiled = wb.jit(shrink)
    with pytest.warns(UserWarning, match="new paths"):
        for x in (500.5, *(n + 0.5 for n in range(40))):
            compiled(x)
    scene = drawn(wb.viz.compiled(compiled, 500.5))
    assert [x[1:] for x in scene.paths[0].conditions] == [("while x > 1:", "True ×500, False")]
    assert scene.path_notes == [
        "And 20 more paths, with 20 calls.",
        "9 calls ran without compiling, on new paths.",
    ]


def test_a_path_that_only_a_careful_derivative_finds():
    def f(x):
        slope = wb.grad(lambda x: np.where(x > 0, np.sqrt(x), 0.0))(x)
        return 1.0 + x if slope >= 0 else x

    compiled = wb.jit(f)
    compiled(4.0)
    assert "else x`): True\nKernel" in repr(wb.viz.compiled(compiled, -1.0))


def test_a_long_loop_is_one_tape_with_its_operators_and_lines():
    def long(x):
        y = x
        for _ in range(1100):
            y = np.sin(y) * x
        return y

    view = wb.viz.compiled(long, 1.5)
    scene = drawn(view)
    (tape,) = scene.kernels
    assert tape.shape == "2,201 instructions"  # The last one copies the result out.
    assert tape.operators.split() == ["sin", "×1,100,", "multiply", "×1,100"]
    assert lines_of(view, tape) == ["y = np.sin(y) * x"]
    code = tape.code.splitlines()
    assert code[:2] + code[-1:] == ["t1 = sin(x)", "t2 = t1 * x", "… 2,177 more operators"]
    assert boxes(scene.after)["t2 = t1 * x"].kernels == [1]
    assert "switch" in ask(view, 1, "LLVM")["code"]
    assert "a tape of 2,201 instructions" in repr(view)


def test_errors():
    with pytest.raises(
        TypeError, match=r"(?s)needs a function, but got a ndarray.*wb\.viz\.compiled\(f, x\)"
    ):
        wb.viz.compiled(wb.jit(np.sin)(X))
    with pytest.raises(wb.WorkbenchError, match="inside a transform"):
        wb.grad(lambda x: wb.viz.compiled(np.sin, x))(1.0)
    with pytest.raises(wb.WorkbenchError, match="only its shape is known"):
        wb.viz.compiled(lambda x: wb.scan(lambda c, y: (c if y > 0 else -c, None), 1.0, x), X)
    with pytest.raises(IndexError, match=r"x\[i\]"):
        wb.viz.compiled(lambda x, i: x[i], X, np.array([100]))


def test_beyond_its_limits_it_says_so(monkeypatch):
    def long(x):
        for _ in range(300):
            x = np.cumsum(x) * 0.01
        return x

    scene = drawn(wb.viz.compiled(long, X))
    assert scene.after[0].caption == "the first 400 of 600 values"
    assert len(scene.kernels) == 200
    assert scene.notes == ["Of 600 kernels, the slowest 200 are listed."]
    for module in (report, data):
        monkeypatch.setattr(module, "MOST_TIMED", 500)
    view = wb.viz.compiled(long, X)
    assert drawn(view).timing == "A plan of over 500 kernels is not timed."
    assert drawn(view).notes == ["Of 600 kernels, the first 200 are listed."]
    assert "… and 580 more kernels" in repr(view)
    assert "The page shows more." in [text.get_text() for text in view.figure().axes[0].texts]


def test_the_output_holds_a_picture_and_the_text(tmp_path):
    view = wb.viz.compiled(lambda p: p["$a^$"] * 2, {"$a^$": X})
    bundle, _ = view._repr_mimebundle_()
    assert bundle["text/plain"] == repr(view) and bundle["image/png"].startswith("iVBOR")
    view.save(tmp_path / "view.svg")
    assert "<svg" in (tmp_path / "view.svg").read_text("utf-8")


OTHER_MACHINE = """
from workbench.compiler.cpu import tiles
tiles.registers = lambda: (16, 16)
from tests.viz.test_compiled import on_this_machine
print(on_this_machine(), end="")
"""


def on_this_machine():
    view = wb.viz.compiled(wb.grad(loss), *batch(3001))
    return f"{[(kernel.headings, kernel.how) for kernel in drawn(view).kernels]}\n{view}"


def test_the_text_is_the_same_for_any_threads_and_processor():
    env = {
        **os.environ,
        "WORKBENCH_NUM_THREADS": str(processor.threads() % 3 + 2),
        "PYTHONUTF8": "1",
    }
    command, root = [sys.executable, "-c", OTHER_MACHINE], Path(__file__).parents[2]
    other = subprocess.check_output(command, env=env, cwd=root, encoding="utf-8")
    (page, text), (other_page, other_text) = (x.split("\n", 1) for x in (on_this_machine(), other))
    assert page != other_page and text == other_text
    assert "range(3001)" in text and not re.search(r"\d [nµm]?s\b|%|thread|block", text)
