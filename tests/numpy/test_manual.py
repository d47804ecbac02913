"""The manual's table of functions is that of the code."""

from tools.numpy_table import PAGE, START, table


def test_the_table_is_current():
    written = PAGE.read_text("utf-8").partition(START)[2]
    assert written == table(), "Run `python tools/numpy_table.py`."
