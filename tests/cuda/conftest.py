import sys

import pytest

from tests.cuda import fake_cupy
from workbench.compiler.cuda import plan, toolkit


@pytest.fixture
def fake(monkeypatch):
    """Puts the strict stand-in in the place of CuPy."""
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setitem(sys.modules, "cupyx", fake_cupy)
    monkeypatch.setattr(toolkit, "check", lambda: "")
    monkeypatch.setattr(toolkit, "ptx", fake_cupy.ptx)
    fake_cupy.traffic.clear()
    return fake_cupy


@pytest.fixture(params=["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy or its stand-in, for tests of device="cuda"."""
    return request.getfixturevalue("fake") if request.param == "fake" else __import__("cupy")


@pytest.fixture(autouse=True)
def _warnings_are_new(monkeypatch):
    monkeypatch.setattr(plan, "_warned", set())
