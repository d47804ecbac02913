"""What all tests and examples take for granted."""

import signal

import numpy as np
import pytest

import workbench as wb


@pytest.fixture(autouse=True, scope="session")
def _interrupts_arrive():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, wb=wb)
