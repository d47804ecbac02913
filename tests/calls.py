"""Kinds of call that the library does not know, written with its public names."""

from dataclasses import dataclass

import numpy as np

import workbench as wb
from workbench.extend import Call, Graph, Scan, apply_call


@dataclass(eq=False)
class Repeat(Call):
    """Applies a graph to its own results. To inline it would be wrong."""

    body: Graph
    times: int
    name = "repeat"

    def evaluate(self, operands):
        for _ in range(self.times):
            operands = self.body.replay(operands)
        return operands

    def lower(self, target, operands):
        return target.loop(self.body, operands, [], [], self.times, backward=False)

    def vjp(self, primals, wanted):
        return Scan(self.body, len(primals), 0, self.times).vjp(primals, wanted)


class RepeatInPython(Repeat):
    lower = Call.lower


class Summary(Call):
    """Plain NumPy, with results of several shapes and dtypes."""

    name = "summary"

    def evaluate(self, operands):
        (x,) = operands
        return [x > 0, np.sort(x).astype(np.float32), x[:0], np.argmax(x)]

    def infer(self):
        return self.evaluate([np.zeros(3)])


def logistic(x):
    return 3 * x * (1 - x)


LOGISTIC = wb.extend.stage(logistic, np.zeros(3)).graph


def repeated(x, kind=Repeat):
    """`logistic` four times."""
    return apply_call(kind(LOGISTIC, 4), x)[0]
