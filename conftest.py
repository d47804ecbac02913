"""What all tests and examples take for granted."""

import os
import signal

import numpy as np
import pytest

import workbench as wb

# A notebook's output must not depend on whether kernels were in the cache.
os.environ["WORKBENCH_QUIET"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _interrupts_arrive():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, wb=wb)
