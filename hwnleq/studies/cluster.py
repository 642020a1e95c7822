"""Dask workers: local processes, or those of the user's scheduler."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, Future, Security, SpecCluster
from distributed.deploy import Cluster

from hwnleq import progress
from hwnleq.error_messages import format_error
from hwnleq.errors import InputError, ToolError
from hwnleq.studies.dask_nodes import LocalScheduler, LocalWorker
from hwnleq.threads import get_cpu_limit
from hwnleq.toolchain import process

CONNECT_TIMEOUT_S = 15
# With Dask's default thresholds, malloc unmaps every large array and page-faults it in again.
_WORKER_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}

# torch's seed and thread count belong to the process, so a worker runs one task at a time.
_task_lock = threading.Lock()


@dataclass(frozen=True)
class TaskResult:
    value: Any = None
    error: str | None = None


class WorkerPool:
    """Tasks are submitted with a tag, which is returned with the result in order of completion.

    A task stores its own results and none waits for another, so Dask can repeat any of them.
    """

    def __init__(
        self, client: Client, min_workers: int = 1, check_alive: Callable[[], None] = lambda: None
    ) -> None:
        self._client, self._min_workers, self._check_alive = client, min_workers, check_alive
        self._pending: dict[Future, Any] = {}
        self._done: SimpleQueue[Future] = SimpleQueue()

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def worker_count(self) -> int:
        """How many tasks can run at once. A cluster may still be starting its workers."""
        return max(len(self._client.nthreads()), self._min_workers)

    def submit_task(self, tag: Any, task: Callable[..., Any], *arguments: Any) -> None:
        # In a closure, so that Dask does not look for its own keys among the arguments.
        future = self._client.submit(_Task(task, arguments), pure=False)
        self._pending[future] = tag
        future.add_done_callback(self._done.put)

    def wait_for_result(self) -> tuple[Any, TaskResult]:
        future = None
        while future is None:
            with suppress(Empty):
                future = self._done.get(timeout=1)
            self._check_alive()
            if self._client.status != "running":
                raise ToolError("Lost the Dask scheduler. Restart it, and run the command again.")
        tag = self._pending.pop(future)
        if future.status == "finished":
            return tag, future.result()
        cause = type(future.exception()).__name__ if future.status == "error" else future.status
        return tag, TaskResult(
            error=f"The Dask worker terminated ({cause}); it may be out of memory, or lack hwnleq. "
            "Try again with fewer `workers`."
        )


@dataclass(frozen=True)
class _Task:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> TaskResult:
        with _task_lock:
            try:
                return TaskResult(self.function(*self.arguments))
            except Exception as error:
                return TaskResult(error=format_error(error))


def choose_worker_count(
    workers: int | None, scheduler: str | Cluster | None, threads: int, tasks: int
) -> int:
    """By default, as many workers of `threads` threads each as the CPU limit allows."""
    if workers is not None and scheduler:
        raise InputError("`workers` starts local workers. Omit it when `scheduler` is given.")
    if workers is not None and not 1 <= workers <= 4 * CPU_COUNT:
        raise InputError(
            f"`workers`: expected 1 to {4 * CPU_COUNT} on this machine, got {workers}."
        )
    return min(workers or max(min(CPU_COUNT, get_cpu_limit()) // threads, 1), tasks)


@contextmanager
def open_pool(count: int, scheduler: str | Cluster | None) -> Iterator[WorkerPool]:
    """Use the workers of `scheduler`, or else start `count` local workers."""
    with _connect_scheduler(scheduler) if scheduler else _start_local_cluster(count) as workers:
        yield workers


@contextmanager
def _connect_scheduler(address: str | Cluster) -> Iterator[WorkerPool]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    with client:
        if not client.nthreads():
            progress.print_status("The scheduler has no workers yet. Waiting for them.")
        yield WorkerPool(client)


@contextmanager
def _start_local_cluster(count: int) -> Iterator[WorkerPool]:
    """Dask executes any code sent to its ports, so every port requires a temporary TLS key.

    The workers are a separate process group that exits with this process, so a user's script
    needs no `__main__` guard.
    """
    security = Security.temporary()
    options = {"host": "127.0.0.1", "port": 0, "protocol": "tls://", "dashboard": False}
    # Dask would set OMP_NUM_THREADS to 1, which would override train.threads.
    environment = os.environ | _WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(get_cpu_limit())}
    with (
        TemporaryDirectory(prefix="hwnleq-") as name,
        SpecCluster(
            scheduler={"cls": LocalScheduler, "options": options | {"security": security}},
            security=security,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        certificate, key, log = (Path(name, each) for each in ("cert.pem", "key.pem", "log"))
        certificate.write_text(security.tls_worker_cert)
        key.write_text(security.tls_worker_key)
        command: list[str | Path] = [
            *(sys.executable, "-P", "-m", "distributed.cli.dask_worker", cluster.scheduler_address),
            *("--nworkers", str(count), "--nthreads", "1", "--memory-limit", "0"),
            *("--host", "127.0.0.1", "--no-dashboard"),
            *("--worker-class", f"{LocalWorker.__module__}.{LocalWorker.__name__}"),
            *("--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key),
            *("--local-directory", name),
        ]
        with (
            log.open("wb") as stream,
            process.start_process(command, stdout=stream, env=environment) as child,
        ):

            def check_alive() -> None:
                if child.poll() is not None:
                    last = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
                    raise ToolError(f"The local workers exited ({last}). Run the command again.")

            yield WorkerPool(client, count, check_alive)
