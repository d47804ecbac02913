"""Gives the examples in docstrings and docs the two imports that they take for granted."""

import numpy as np
import pytest

import workbench as wb


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, wb=wb)
