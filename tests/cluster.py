"""A real Dask scheduler on the loopback address, and two workers that are processes."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster

from hwnleq.toolchain import process


@contextmanager
def two_workers(folder):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=0, **options) as scheduler, ExitStack() as stack:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        worker += ["--no-nanny", "--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
        worker += ["--dashboard-address", "127.0.0.1:0", "--local-directory", folder]
        workers = [
            stack.enter_context(process.start_process(worker, stdout=subprocess.DEVNULL))
            for _ in "ab"
        ]
        with Client(scheduler, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler.scheduler_address, workers
