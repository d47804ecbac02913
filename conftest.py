"""What all tests and examples take for granted."""

import os
import pathlib
import signal

import numpy as np
import pytest
from nbval.kernel import RunningKernel

import workbench as wb

# A notebook's output must not depend on whether kernels were in the cache.
os.environ["WORKBENCH_QUIET"] = "1"
_ROOT = pathlib.Path(__file__).parent
#: The examples in these need JAX, PyTorch or Dask, and so get the marker `peers`.
_NEED_PEERS = [
    _ROOT / "extensions",
    _ROOT / "docs/backends.md",
    _ROOT / "docs/dask.md",
    _ROOT / "notebooks/12_backends_and_dask.ipynb",
]


def _needs_peers(path):
    return any(path.is_relative_to(place) for place in _NEED_PEERS)


def _execute_with_history(kernel, source, allow_stdin=None):
    """Our errors name their cell, and nbval, unlike Jupyter, would have every cell be the first."""
    return kernel.kc.execute(source, allow_stdin=allow_stdin, stop_on_error=False)


def pytest_configure(config):
    RunningKernel.execute_cell_input = _execute_with_history
    config.option.nbval_sanitize_with = str(_ROOT / "tests" / "course" / "timings.cfg")
    if config.option.numprocesses:  # The processes fill the cores; BLAS's threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_xdist_auto_num_workers(config):
    """One file gains nothing from more processes. None leaves the number to xdist."""
    files = {argument.partition("::")[0] for argument in config.args}
    return 0 if len(files) == 1 and os.path.isfile(*files) else None


def pytest_ignore_collect(collection_path, config):
    """To find a module's examples is to import it, and with it the library that it needs."""
    chosen = config.option.markexpr
    is_left_out = chosen and "peers" not in chosen.replace("not peers", "")
    return True if is_left_out and _needs_peers(collection_path) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _needs_peers(item.path):
            item.add_marker(pytest.mark.peers)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    """A judge that is absent has not agreed, so under these markers a skip is a failure."""
    report = yield
    is_judged = any(map(item.get_closest_marker, ("peers", "ptx", "gpu")))
    if report.skipped and is_judged and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"It may not be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _interrupts_arrive():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True, scope="session")
def _failures_show_our_frames():
    with wb.config(full_tracebacks=True):
        yield


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, wb=wb)
