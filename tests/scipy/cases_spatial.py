"""Cases for `scipy.spatial.distance`. test_distances.py has the other metrics."""

from tests.harness import between, normal
from tests.scipy.common import Cases

CASES = Cases()

CASES.use(
    "spatial.distance.cdist",
    lambda sp, x, y, w: sp.spatial.distance.cdist(x, y, w=w),
    *(normal(3, 2), normal(2, 2), between(1, 2, 2)),
)
CASES.call("spatial.distance.pdist", normal(3, 2), metric="cosine")
CASES.call("spatial.distance.squareform", normal(3))
