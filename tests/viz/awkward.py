"""Makes each view of a function or a run with a given name."""

import numpy as np

import workbench as wb

# A view may cut a long name at its end or in its middle.
NAME = "\x01\x1b</script><!--<script>window.hacked=1</script>\t\r\x85$title\x01\x1b"


def named(name):
    def f(x):
        return np.sum(np.sin(x) * x)

    f.__name__ = f.__qualname__ = name
    return f


def tape(name):
    return wb.viz.tape(named(name), 1.0)


def jacobian(name):
    return wb.viz.jacobian(named(name), np.ones(3))


def sparse(name):
    return wb.viz.hessian(named(name), np.ones(3), sparse=True)


def nested(name):
    return wb.viz.nested(wb.grad(named(name)), 1.0)


def compiled(name):
    return wb.viz.compiled(wb.jit(named(name)), np.ones(3))


def source(name):
    return wb.viz.source(named(name), np.ones(3))


def dashboard(name):
    view = wb.viz.Dashboard()
    view.log(1, {name: 1.0}, run=name)
    return view


VIEWS = [tape, jacobian, sparse, nested, compiled, source, dashboard]
