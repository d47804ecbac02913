"""Starts a cluster on this machine that accepts no connection from any other."""

from __future__ import annotations

from distributed import LocalCluster

from workbench_dask._errors import as_count

_HOST = "127.0.0.1"
_THREAD_COUNTS = ("WORKBENCH_NUM_THREADS", "OPENBLAS_NUM_THREADS")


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
        host=_HOST,
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address=any_port,
        worker_dashboard_address=any_port,
        scheduler_kwargs={"dashboard": False},
        env=dict.fromkeys(_THREAD_COUNTS, "1"),
    )
