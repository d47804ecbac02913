"""Cases for the operators that sort, search and convolve."""

import numpy as np

from tests.harness import normal
from tests.ops.cases import INTS, X, Y, case


def by_rows(function, **options):
    return lambda *arrays: np.stack(
        [function(*rows, **options) for rows in zip(*arrays, strict=True)]
    )


def places_of_partition(x):
    return np.array([list(x).index(number) for number in np.partition(x, 3)])


case("argsort", lambda x: np.argsort(x, stable=True), INTS % 3, stable=True)
case("argpartition", lambda x: np.argpartition(x, 3), X, kth=(3,))
case("partition_order", by_rows(places_of_partition), X, kth=(3,))
case("searchsorted", np.searchsorted, np.sort(Y), X[0], side="left")
case("searchsorted", by_rows(np.searchsorted, side="right"), np.sort(X), normal(2, 3), side="right")
case("convolve", by_rows(np.convolve), normal(2, 3), X, full=True)
case("convolve", by_rows(np.convolve, mode="valid"), X, normal(2, 3), full=False)
