"""The CPU limit of this process, and control of its libraries' thread counts."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock

from threadpoolctl import ThreadpoolController

_limit_lock = RLock()  # BLAS has one thread count for the whole process
_onnxruntime_lock = RLock()  # separate, because the workers of `map_chunks` take it


def get_cpu_limit() -> int:
    """The number of CPUs in the affinity mask, or OMP_NUM_THREADS if that is smaller."""
    cpu_count = os.process_cpu_count() or 1
    # The variable lists one count per nesting level. OpenMP ignores an invalid value too.
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count, int(requested) or cpu_count) if requested.isdecimal() else cpu_count


@contextmanager
def use_one_blas_thread() -> Iterator[int]:
    """Yield the previous count. Threads reorder sums, and training amplifies the last bit."""
    with _limit_lock:
        controller = _get_blas_controller()
        previous_count = max((library["num_threads"] for library in controller.info()), default=1)
        with controller.limit(limits=1):
            yield previous_count


@contextmanager
def use_one_onnxruntime_thread() -> Iterator[None]:
    """qonnx creates a session per node with default options: a spinning thread on every core."""
    variable = "ORT_INTRA_OP_NUM_THREADS"
    with _onnxruntime_lock:
        previous = os.environ.get(variable)
        os.environ[variable] = "1"
        try:
            yield
        finally:
            del os.environ[variable]
            if previous is not None:
                os.environ[variable] = previous


def map_chunks(
    process_chunk: Callable[[int, int], None], symbol_count: int, min_chunk_symbols: int
) -> None:
    """Call `process_chunk(start, stop)` in parallel, on chunks that cover `symbol_count`."""
    if symbol_count < 2 * min_chunk_symbols:
        process_chunk(0, symbol_count)
        return
    with use_one_blas_thread() as max_threads:
        threads = min(symbol_count // min_chunk_symbols, max_threads)
        edges = [symbol_count * k // threads for k in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            other_chunks = pool.map(process_chunk, edges[1:-1], edges[2:])
            process_chunk(*edges[:2])
            list(other_chunks)  # propagates exceptions


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
