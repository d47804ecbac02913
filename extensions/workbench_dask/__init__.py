"""Training, Jacobians and sweeps on a Dask cluster. Users import it as ``wb.dask``."""

from workbench_dask._cluster import local_cluster
from workbench_dask._jacobians import jacobian
from workbench_dask._sweeps import SweepRun, sweep
from workbench_dask._training import DataParallel

__all__ = ["DataParallel", "SweepRun", "jacobian", "local_cluster", "sweep"]
