"""Starts a cluster on this machine that accepts no connection from any other."""

from __future__ import annotations

import os
from typing import Any, ClassVar

from distributed import LocalCluster, Nanny

from workbench_dask._errors import as_count

_HOST = "127.0.0.1"
_THREAD_COUNTS = ("WORKBENCH_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _Nanny(Nanny):
    """Dask sets a worker's variables, such as OMP_NUM_THREADS, in the process that spawns it.

    This puts that process's own back, once no worker is starting. All nannies share one thread.
    """

    _starting = 0
    _before: ClassVar[dict[str, str | None]] = {}

    async def instantiate(self) -> Any:
        for name in self.pre_spawn_env:
            self._before.setdefault(name, os.environ.get(name))
        _Nanny._starting += 1
        try:
            return await super().instantiate()
        finally:
            _Nanny._starting -= 1
            while self._before and not _Nanny._starting:
                name, value = self._before.popitem()
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def local_cluster(workers: int) -> LocalCluster:
    """Start worker processes of one thread each, with every port on 127.0.0.1.

    A Dask worker runs whatever it is sent, and Dask's own defaults open ports on every interface.

    Parameters
    ----------
    workers : int
        The number of processes.

    Returns
    -------
    distributed.LocalCluster
        Close it, or use it in a ``with`` block.

    Examples
    --------
    >>> with wb.dask.local_cluster(1) as cluster:
    ...     print(cluster.scheduler_address)
    tcp://127.0.0.1:...
    """
    # Scheduler and workers serve HTTP even with no dashboard, so that needs an address too.
    any_port = f"{_HOST}:0"
    return LocalCluster(
        n_workers=as_count(workers, "workers"),
        threads_per_worker=1,
        processes=True,
        worker_class=_Nanny,
        host=_HOST,
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address=any_port,
        worker_dashboard_address=any_port,
        scheduler_kwargs={"dashboard": False},
        env=dict.fromkeys(_THREAD_COUNTS, "1"),
    )
