"""An error in the user's function shows the user's frames, whatever called it."""

import dataclasses
import pdb
import traceback

import numpy as np
import pytest

import workbench as wb
from workbench.transforms.states import StateCell

X = np.array([0.5, 1.0])
TS = wb.TrainState(None, X, {}, wb.optim.Descent(0.1))


def objective_of(f):
    return lambda model, ps, st, data: (f(ps), st, {})


def fit(f, **options):
    return wb.fit(objective_of(f), TS, [None], progress=False, **options)


AT_A_POINT = """gradient withgradient jacobian withjacobian hessian hessian_reverse diaghessian vjp
checkpointed check_grads record explain_nan sparsity to_source pullback_function
value_and_pullback_function value_and_pushforward_function"""
TRANSFORMS = "grad value_and_grad jacfwd jacrev jit laplacian sparse_jacobian sparse_hessian"
VIEWS = "tape jacobian hessian nested compiled source"
CALLS = {
    **{name: lambda f, name=name: getattr(wb, name)(f, X) for name in AT_A_POINT.split()},
    **{name: lambda f, name=name: getattr(wb, name)(f)(X) for name in TRANSFORMS.split()},
    **{f"viz.{name}": lambda f, name=name: getattr(wb.viz, name)(f, X) for name in VIEWS.split()},
    "vmap": lambda f: wb.vmap(f)(X[None]),
    "jvp": lambda f: wb.jvp(f, (X,), (X,)),
    "hvp": lambda f: wb.hvp(f, X, X),
    "taylor": lambda f: wb.taylor(lambda t: f(t * X), 1.0, order=2),
    "derivative": lambda f: wb.derivative(lambda t: f(t * X), 1.0),
    "scan": lambda f: wb.scan(lambda c, x: (c + f(x), None), 0.0, X[None]),
    "while_loop": lambda f: wb.while_loop(lambda x: f(x) < 0, lambda x: x, X),
    "cond": lambda f: wb.jit(lambda x: wb.cond(x[0] > 0, f, f, x))(X),
    "nested": lambda f: wb.jit(wb.vmap(wb.jacfwd(wb.grad(f))))(X[None]),
    "around jit": lambda f: wb.grad(wb.jit(f))(X),
    "optimize": lambda f: wb.jit(f).optimize(X),
    "stage": lambda f: wb.extend.stage(f, X),
    "fit": fit,
    "eager fit": lambda f: fit(f, backend=wb.AutoReverse(compile=False)),
    "background fit": lambda f: fit(f, background=True).wait(),
    "step": lambda f: wb.single_train_step(wb.AutoReverse(), objective_of(f), None, TS),
}


@pytest.fixture(autouse=True)
def _as_for_a_user():
    with wb.config(full_tracebacks=False):
        yield


def files(error):
    return {frame.filename for frame in traceback.extract_tb(error.__traceback__)}


def raises_itself(x):
    clue = 42  # noqa: F841
    raise KeyError("mine")


def misuses_an_array(x):
    return np.sum(x @ np.ones(3))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("f", "kind"), [(raises_itself, KeyError), (misuses_an_array, ValueError)])
def test_just_the_users_frames_are_left(name, f, kind):
    with pytest.raises(kind) as caught:
        CALLS[name](f)
    assert files(caught.value) == {__file__}
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == f.__name__
    text = "".join(traceback.format_exception(caught.value))
    assert wb.__path__[0] not in text and "During handling" not in text


def test_the_setting_keeps_all_frames_and_causes_no_trace():
    with wb.config(full_tracebacks=True), pytest.raises(KeyError) as caught:
        wb.grad(raises_itself)(X)
    assert any(file.endswith("interpreter.py") for file in files(caught.value))
    traces = []
    jitted = wb.jit(lambda x: traces.append(1) or x + 1)
    jitted(X)
    with wb.config(full_tracebacks=True):
        jitted(X)
    assert traces == [1]


def test_a_debugger_starts_in_the_users_function():
    with pytest.raises(KeyError) as caught:
        wb.jit(wb.grad(raises_itself))(X)
    stack, _ = pdb.Pdb().get_stack(None, caught.value.__traceback__)
    assert stack[-1][0].f_locals["clue"] == 42
    assert [frame.f_code.co_filename for frame, _ in stack] == [__file__] * 2


def test_errors_from_a_plan_and_from_a_pullback():
    take = wb.jit(lambda x, i: x[i])
    take(X, np.array(0)), take(X, np.array(1))
    _, pullback = wb.vjp(lambda x: wb.hook(raises_itself, x), X)
    for call in (lambda: take(X, np.array(5)), lambda: pullback(X)):
        with pytest.raises(LookupError) as caught:
            call()
        assert files(caught.value) == {__file__}


def test_an_error_that_we_do_not_explain_names_the_setting():
    with pytest.raises(TypeError, match=r"(?s)missing 1 required.*full_tracebacks=True"):
        wb.grad(lambda x, y: x)(1.0)
    for f in (raises_itself, misuses_an_array):
        with pytest.raises((KeyError, ValueError)) as caught:
            wb.grad(f)(X)
        assert not hasattr(caught.value, "__notes__")


def test_a_library_that_the_user_called_and_the_users_chain_of_errors_stay(monkeypatch):
    monkeypatch.setattr(StateCell, "in_use", False)  # No frozen error can pass a contextmanager.

    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        pass

    def f(x):
        try:
            np.linalg.inv(np.zeros((2, 2)))
        except np.linalg.LinAlgError:
            raise FrozenError  # noqa: B904

    with pytest.raises(FrozenError) as caught:
        wb.grad(f)(X)
    assert not caught.value.__suppress_context__
    assert any("linalg" in file for file in files(caught.value.__context__))
