"""What the tests of the tape view share: functions to draw, and ways to read a scene."""

import numpy as np

import workbench as wb
from tests.viz.page import drawn, send


def f(x, y):
    u = x * y
    # A comment between the lines that run.
    return u + np.sin(x)


def layer(p, x):
    return np.tanh(x @ p["weight"] + p["bias"])


def network(ps, x):
    for p in ps:
        x = layer(p, x)
    return np.mean(x**2)


def loop(a, x, count):
    for _ in range(count):
        x = x + a * np.sin(x)
    return x


def block(h):
    return np.exp(np.sin(2 * h))


def checkpoints(x):
    h = wb.checkpointed(block, x)
    return x * wb.checkpointed(lambda h: np.cos(x * wb.checkpointed(block, h)), h)


NETWORK = [{"weight": np.eye(4), "bias": np.ones(4)}] * 2, np.ones((5, 4))
CASES = {
    "scalars": (f, 2.0, 3.0),
    "one operand twice": (lambda x: x * x, 3.0),
    "arrays": (network, *NETWORK),
    "nested": (wb.grad(f), 2.0, 3.0),
    "forward inside": (lambda x: wb.jvp(np.sin, (x,), (1.0,))[1], 2.0),
    "switch": (lambda x: wb.gradient(f, x, x)[0] ** 2, 2.0),
    "vmap": (lambda x: wb.vmap(f)(x, x).sum(), np.arange(3.0)),
    "jit": (wb.jit(f), 2.0, 3.0),
    "scan": (lambda x: wb.scan(lambda c, x: (c * x, c), 1.0, x)[0], np.arange(1.0, 4.0)),
    "choice": (lambda x: np.where(x > 0, x[::-1], 0).sum(), np.array([-1.0, 2.0])),
    "stopped": (lambda x: x * wb.stop_gradient(x), 3.0),
    "no elements": (lambda x: x.sum(), np.zeros((0, 4))),
    "long": (loop, 0.01, 1.0, wb.Const(200)),
    "checkpoints": (checkpoints, 0.3),
    "checkpoints in a gradient": (wb.grad(checkpoints), 0.3),
    "checkpoints in jit": (wb.jit(checkpoints), 0.3),
    "checkpoints in vmap": (lambda x: wb.vmap(checkpoints)(x).sum(), np.array([0.3, 0.4])),
    "checkpoint of two": (lambda x: np.dot(*wb.checkpointed(lambda: (x + 1, block(x)))), 0.3),
}


def scene(*call, **options):
    return drawn(wb.viz.tape(*call, **options))


def ask(view, **request):
    """Send a request as the page does, and give the problem in the reply."""
    ((reply,),) = send(view, **request)
    return reply["problem"]


def last_shown(shown):
    """Each node's derivative as the last step that changes it leaves it."""
    return {node: text for step in shown.steps for node, text in step.derivatives}


def written(maths):
    """Mathematics as text, with bar(x) for an adjoint and dot(x) for a tangent."""

    def text(piece):
        style, words = ("", piece) if isinstance(piece, str) else piece
        return f"{style}({words})" if style in ("bar", "dot") else words

    return [line.strip() for line in "".join(map(text, maths)).split("\n")]


def told(shown, sweep, name):
    """The mathematics of one node's step."""
    (step,) = (s for s in shown.steps if s.sweep == sweep and shown.nodes[s.node].name == name)
    return list(map(written, step.maths))
