"""What all tests and examples take for granted."""

import os
import pathlib
import signal

import numpy as np
import pytest

import workbench as wb

# A test's output must not depend on whether kernels were in the cache.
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


def pytest_configure(config):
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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A notebook's kernel starts as it does under a user's plain `pytest --nbval`."""
    with pytest.MonkeyPatch.context() as patch:
        if item.path.suffix == ".ipynb":
            patch.delenv("WORKBENCH_QUIET")
        return (yield)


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
