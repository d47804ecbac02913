"""Callbacks that plot take turns in Matplotlib's parser of formulas, and nowhere else."""

import cProfile
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib.figure
import pytest
from matplotlib.mathtext import MathTextParser

import workbench as wb
from tests.training.bowl import fit, start


def lay_out(run, together):
    figure = matplotlib.figure.Figure(figsize=(3, 2))
    axes = figure.add_subplot(xticks=[], yticks=[])
    axes.set_title(rf"$\sqrt{{x^{{{id(run)}}} + \frac{{a_{run.step}}}{{b_2}} + \sum_i y_i}}$")
    together.wait(60)
    figure.tight_layout()


class Plot(wb.Callback):
    def __init__(self, together):
        self.together = together

    def __call__(self, run):
        lay_out(run, self.together)


@pytest.mark.parametrize("background", [True, False])
def test_callbacks_that_wait_for_each_other_may_lay_out_formulas(background):
    together = threading.Barrier(2)
    callbacks = Plot(together), wb.every(1, lambda run: lay_out(run, together))
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda each: fit(start(), 4, each, background=background), callbacks)
        assert [run.wait(60).status for run in runs] == ["finished"] * 2
    assert MathTextParser.parse.__code__.co_filename == matplotlib.mathtext.__file__


def test_a_formula_that_fails_frees_the_parser_for_other_threads():
    def plot(run):
        figure = matplotlib.figure.Figure()
        figure.add_subplot(title=r"$\nonsense$")
        with pytest.raises(ValueError, match="nonsense"):
            figure.tight_layout()
        assert fit(start(), 1, Plot(threading.Barrier(1)), background=True).wait(60).step == 1

    assert fit(start(), 1, plot, background=True).wait(120).status == "finished"


def test_other_callbacks_are_not_slowed_and_a_profiler_stays():
    def train():
        with cProfile.Profile():
            before = sys.getprofile()
            fit(start(), 1, Plot(threading.Barrier(1)))
            return sys.getprofile() is before

    seen = []
    fit(start(), 1, lambda run: seen.append(sys.getprofile()), background=True).wait(60)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(train).result() and seen == [None]


def test_a_callback_that_only_makes_a_figure_is_locked_too():
    seen = []

    def plot(run):  # A notebook lays it out when it is displayed.
        matplotlib.figure.Figure().add_subplot()
        seen.append(sys.getprofile() is not None)

    fit(start(), 1, plot, background=True).wait(60)
    assert seen == [True]
