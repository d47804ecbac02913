import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import workbench as wb


def order(data):
    return [int(row) for batch in data for row in batch[0]]


def test_each_epoch_has_every_row_once_in_a_new_order():
    data = wb.batches(np.arange(20), -np.arange(20.0), size=8)
    first, second = order(data), order(data)
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
    assert (len(data), [len(x) for x, _ in data]) == (3, [8, 8, 4])
    assert all(np.array_equal(x, -y) for x, y in data)
    assert (
        first
        == order(wb.batches(range(20), size=3))
        != order(wb.batches(range(20), size=3, seed=1))
    )


def test_batches_are_new_arrays_also_from_strided_and_read_only_ones():
    x = np.arange(24, dtype=np.float32).reshape(6, 4)[::2, ::-1]
    x.flags.writeable = False
    ((batch,),) = wb.batches(x, size=100, shuffle=False)
    assert_array_equal(batch, x, strict=True)
    assert not np.shares_memory(batch, x)


def test_frames_go_by_position_whatever_their_columns():
    frame = pd.DataFrame(
        {"a": [0.5, 1.5], "b": [True, False], "c": pd.array([7, 8], "Int64")}, index=[9, 3]
    )
    ((x, y),) = wb.batches(frame, pd.Series([1, 0], dtype="category"), size=2, shuffle=False)
    assert_array_equal(x, np.array([[0.5, 1, 7], [1.5, 0, 8]]), strict=True)
    assert_array_equal(y, np.array([1, 0]), strict=True)


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ([pd.DataFrame({"age": [1], "city": ["Oslo"]})], {}, "column 'city' .* text.*Oslo"),
        ([np.ones(1), ["cat"]], {}, "argument 1 holds text"),
        ([[1.0, None]], {}, "holds None"),
        ([np.ones(3), np.ones(4)], {}, "unequal lengths: 3, 4"),
        ([[[1], [1, 2]]], {}, "differ in length"),
        ([(np.ones(3), np.ones(3))], {}, "one by one"),
        ([np.ones(3), 32], {}, "argument 1 is a int"),
        ([np.ones(0)], {}, "no rows"),
        ([np.ma.array([1.0], mask=True)], {}, "masked entries"),
        ([], {}, "no arrays"),
        ([np.ones(3)], {"size": 0}, "size is 0"),
        ([np.ones(3)], {"size": 1.5}, "size is 1.5"),
        ([np.ones(3)], {"seed": -1}, "seed is -1"),
    ],
)
def test_mistakes_are_named(arrays, options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.batches(*arrays, **{"size": 2, **options})
