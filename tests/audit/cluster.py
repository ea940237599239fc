"""A real Dask cluster on loopback, which loses a worker partway through its work."""

import logging
import os
import signal
from contextlib import contextmanager

from distributed import LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin


class _Killer(SchedulerPlugin):
    """Kills one worker outright, once that worker has finished some tasks."""

    def __init__(self, address, pid, after_tasks):
        self.address, self.pid, self.left = address, pid, after_tasks
        self.lost = False

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish, worker) == ("processing", "memory", self.address):
            self.left -= 1
            if self.left == 0:
                os.kill(self.pid, signal.SIGKILL)

    def remove_worker(self, scheduler, worker, **kwargs):
        self.lost |= worker == self.address and self.left <= 0


def local_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def losing_a_worker(after_tasks):
    """Yields the scheduler's address, and a function that says whether the worker was lost."""
    with local_cluster() as cluster:
        nanny = next(iter(cluster.workers.values()))
        killer = _Killer(nanny.worker_address, nanny.pid, after_tasks)
        cluster.scheduler.add_plugin(killer)
        yield cluster.scheduler_address, lambda: killer.lost
