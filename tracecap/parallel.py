"""Running one function over many items: in this process, on local cores or on a Dask cluster."""

import ctypes
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar
from uuid import uuid4

from tracecap.errors import InputError, TracecapWarning, require_extra, warn
from tracecap.plugins import Folders

Item = TypeVar("Item")
Result = TypeVar("Result")

# Starting local workers takes about a second, so shorter jobs stay in this process.
WORTH_WORKERS_S = 4.0
CONNECT_TIMEOUT_S = 10
_DASK_TRIM_BYTES = "65536"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Workers:
    """Where work runs: on `jobs` local processes (default: every core), or at a Dask scheduler."""

    jobs: int | None = None
    scheduler: str | None = None

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], description: str
    ) -> list[Result]:
        """`function` of each item, in order, with a progress bar and the workers' warnings."""
        run = partial(_with_warnings, Folders(), function)
        outcomes = self._on_cluster(run, items) if self.scheduler else self._locally(run, items)
        results = []
        for result, messages in with_progress(outcomes, len(items), description):
            for message in messages:
                warn(message)
            results.append(result)
        return results

    def _locally(self, run: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        import joblib

        jobs = self.jobs or joblib.cpu_count()
        done = 0
        busy_s = 0.0
        while done < len(items):
            left = len(items) - done
            # The first item pays for imports, so it says little about the rest.
            slow = done > 1 and left * busy_s / (done - 1) > WORTH_WORKERS_S
            if jobs > 1 and left > 1 and (slow or self.jobs):
                pool = joblib.Parallel(n_jobs=min(jobs, left), return_as="generator")
                yield from pool(joblib.delayed(run)(item) for item in items[done:])
                return
            started_s = time.perf_counter()
            yield run(items[done])
            busy_s += (time.perf_counter() - started_s) if done else 0.0
            done += 1

    def _on_cluster(self, run: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        require_extra("cluster", "distributed")
        from distributed import Client
        from distributed.protocol.pickle import dumps

        try:
            client = Client(self.scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {self.scheduler} ({error}); "
                "start one with `dask scheduler`, or leave out `scheduler=`"
            ) from error
        with client:
            if not client.nthreads():
                warn(f"the scheduler at {self.scheduler} has no workers yet; waiting for one")
            # The function may hold a fleet's declaration, so it goes to each worker only once.
            # The scheduler gives a lost worker's tasks to the others, this one too.
            sent = client.submit(bytes, dumps(run), pure=False)
            for future in client.map(_call, list(items), job=uuid4().hex, pickled=sent, pure=False):
                yield future.result()
                future.release()


IN_PROCESS = Workers(jobs=1)


_thread = threading.local()


def _call(item: object, job: str, pickled: bytes) -> Any:
    if getattr(_thread, "job", None) != job:
        _thread.run, _thread.job = pickle.loads(pickled), job
    return _thread.run(item)


def _with_warnings(
    _folders: Folders, function: Callable[[Item], Result], item: Item
) -> tuple[Result, list[str]]:
    """`_folders` comes first, so that a worker knows them when it unpickles the rest."""
    _keep_freed_memory()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TracecapWarning)
        result = function(item)
    return result, [str(each.message) for each in caught if each.category is TracecapWarning]


@cache
def _keep_freed_memory() -> None:
    """Dask starts workers with a setting that hands each freed block back to the system.

    Faulting it in again doubles their CPU time, so glibc gets the limits it would reach by itself.
    Any other value is the user's own, and stays.
    """
    is_set_by_dask = os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_BYTES
    if is_set_by_dask and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def with_progress(items: Iterator[Item], total: int, description: str) -> Iterator[Item]:
    """Pass items through, with a progress bar when standard error is a terminal."""
    if total < 2 or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import track

    yield from track(items, description, total, console=Console(stderr=True), transient=True)
