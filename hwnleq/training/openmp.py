"""Making idle OpenMP threads sleep, whether or not PyTorch was imported before hwnleq."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

from hwnleq.threads import get_cpu_limit


@contextmanager
def suppress_spin_waiting(thread_count: int) -> Iterator[None]:
    """Keep libgomp's threads from spinning at barriers while another job has their peer's CPU.

    libgomp reads OMP_WAIT_POLICY only when it is loaded. It also lowers its spin count from 300,000
    to 100 while it manages more threads than there are CPUs (see GOMP_SPINCOUNT in its manual), so
    a helper thread holds an idle team of that size until the block ends.
    """
    with ThreadPoolExecutor(1) as team_owner:
        if min(thread_count, get_cpu_limit()) > 1:
            team_size = (os.cpu_count() or 1) + 1
            for controller in ThreadpoolController().select(prefix="libgomp").lib_controllers:
                library = controller.dynlib
                no_op = library.omp_get_thread_num
                team_owner.submit(library.GOMP_parallel, no_op, None, team_size, 0).result()
        yield
