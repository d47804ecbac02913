"""The manual's table of functions is that of the code."""

import numpy as np
import pytest

from tools.numpy_table import PAGE, START, table


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="The table has the functions of NumPy 2.2.")
def test_the_table_is_current():
    written = PAGE.read_text("utf-8").partition(START)[2]
    assert written == table(), "Run `python tools/numpy_table.py`."
