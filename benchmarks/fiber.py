"""Fiber simulation against OptiCommPy's CPU code, at equal accuracy and without noise.

Accuracy is the error against OptiCommPy itself with very short steps. Our default step size sets
the error limit, and OptiCommPy runs at the fastest of its settings that is at least as accurate.
"""

import logging
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product

import numpy as np
from optic.models.channels import manakovSSF
from optic.utils import parameters

from hwnleq.link.devices import random_qam
from hwnleq.link.fiber import Span, propagate
from hwnleq.link.waveform import mean_power, shape_pulses

SPAN = Span(75)
SPANS = 5
SYMBOL_RATE = 10e9
SAMPLE_RATE = 4 * SYMBOL_RATE
TUNING_SYMBOLS = 2**10
TIMED_SYMBOLS = 2**16


def generate_field(symbols: int, power_dbm: float) -> np.ndarray:
    wave = shape_pulses(random_qam(symbols, 8, np.random.default_rng(0)), 4, 0.1)
    return wave * (1e-3 * 10 ** (power_dbm / 10) / 2) ** 0.5


def run_hwnleq(field: np.ndarray) -> np.ndarray:
    steps = SPAN.steps_for(2 * mean_power(field), SYMBOL_RATE)
    for _ in range(SPANS):
        field = propagate(field, SPAN, SAMPLE_RATE, steps)
    return field


def run_opticommpy(field: np.ndarray, **options: object) -> np.ndarray:
    link = parameters()
    link.Ltotal, link.Lspan, link.Fs = SPANS * SPAN.km, SPAN.km, SAMPLE_RATE
    link.D, link.Fc, link.amp, link.prgsBar = 16.988, 193.4145e12, "ideal", False
    vars(link).update({"prec": np.complex64} | options)
    return manakovSSF(field.astype(link.prec), link)


def compute_error_db(field: np.ndarray, expected: np.ndarray) -> float:
    return 10 * np.log10(mean_power(field - expected) / mean_power(expected))


def list_accurate_options(
    field: np.ndarray, expected: np.ndarray, limit_db: float
) -> Iterator[dict]:
    """Yield the options with the longest steps that reach `limit_db`, for each step rule."""
    equal_phase = [{"maxNlinPhaseRot": round(0.32 / 2 ** (k / 2), 4)} for k in range(15)]
    equal_length = [{"nlprMethod": False, "hz": SPAN.km / n} for n in (4, 6, 8, 10, 12, 15, 20, 30)]
    for iterations, rule in product((1, 2), (equal_phase, equal_length)):
        trials = (steps | {"maxIter": iterations} for steps in rule)
        yield from islice(
            (
                o
                for o in trials
                if compute_error_db(run_opticommpy(field, **o), expected) <= limit_db
            ),
            1,
        )


def measure_cpu_s(run: Callable[[np.ndarray], np.ndarray], field: np.ndarray) -> float:
    start = time.process_time()
    run(field)
    return time.process_time() - start


def main() -> None:
    logging.disable(logging.WARNING)  # the peer reports every step that hits its iteration limit
    print(f"{SPANS} x {SPAN.km} km, {TIMED_SYMBOLS:,} symbols\n")
    print("| Power, dBm | Simulator | Error, dB | CPU s | Times ours |")
    print("| --- | --- | --- | --- | --- |")
    for power_dbm in (1, 3):
        short, long = (
            generate_field(TUNING_SYMBOLS, power_dbm),
            generate_field(TIMED_SYMBOLS, power_dbm),
        )
        expected = run_opticommpy(short, nlprMethod=False, hz=0.5, prec=np.complex128)
        limit_db = compute_error_db(run_hwnleq(short), expected)
        options = list_accurate_options(short, expected, limit_db)
        best = min(options, key=lambda o: measure_cpu_s(partial(run_opticommpy, **o), short))
        tuned = ", ".join(f"{name}={value}" for name, value in best.items())
        runs = {"hwnleq": run_hwnleq, f"OptiCommPy, {tuned}": partial(run_opticommpy, **best)}
        times = {name: measure_cpu_s(run, long) for name, run in runs.items()}
        for name, run in runs.items():
            error, ratio = compute_error_db(run(short), expected), times[name] / times["hwnleq"]
            print(f"| {power_dbm} | {name} | {error:.1f} | {times[name]:.2f} | {ratio:.1f} |")
    print(f"\nPeak memory of both: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main()
