"""A new view is one subclass of Observer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import workbench as wb
from workbench.ad.observer import Observer


class Log(Observer):
    def __init__(self):
        self.events = []

    def apply(self, level, op, operands, params, run):
        self.events.append(f"{level.mode} {op.name}")
        return run()

    def compute(self, op, operands, params, run):
        self.events.append(f"numpy {op.name}")
        return run()

    def pull(self, level, place, entry, given, run):
        self.events.append(f"pull {entry.op.name}")
        return run()


def test_it_sees_each_level_and_rule_in_order():
    log = Log()
    slope = log.observe(lambda: wb.jvp(wb.grad(np.exp), (0.0,), (1.0,))[1])
    assert slope == 1
    assert [event for event in log.events if "exp" in event] == [
        "reverse exp", "forward exp", "numpy exp", "pull exp",
    ]  # fmt: skip


def test_it_sees_nothing_of_other_threads_or_of_later_calls():
    log = Log()
    with ThreadPoolExecutor(1) as pool:
        assert log.observe(lambda: pool.submit(wb.grad(np.sin), 0.0).result()) == 1
    assert wb.grad(np.sin)(0.0) == 1 and log.events == []
