"""Training, Jacobians and sweeps on a Dask cluster. Users import it as ``wb.dask``."""

from workbench_dask._errors import NotInstalledError as _NotInstalledError

try:
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise _NotInstalledError(
        "wb.dask needs Dask distributed, which is not installed.",
        'Install the dask extra. In a clone of Workbench: pip install ".[dask]"',
    ) from error

from workbench_dask._cluster import local_cluster
from workbench_dask._jacobians import jacobian
from workbench_dask._sweeps import SweepRun, sweep
from workbench_dask._training import DataParallel

__all__ = ["DataParallel", "SweepRun", "jacobian", "local_cluster", "sweep"]
