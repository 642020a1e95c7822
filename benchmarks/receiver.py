"""The receiver against a chain of OptiCommPy's CPU blocks, on the same raw record.

The peer is told the dispersion, the roll-off and the delay, and needs no clock recovery here. Ours
finds all of them, and its time includes alignment, the split and the DD-LMS baseline. Both run once
before the measurement, which excludes compilation.
"""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from optic.dsp.carrierRecovery import cpr
from optic.dsp.core import decimate, firFilter, pnorm, pulseShape
from optic.dsp.equalization import edc, mimoAdaptEqualizer
from optic.utils import parameters

from hwnleq.dsp.receive import receive
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.signals.capture import Capture

SYMBOLS = 2**18


def create_parameters(**values: object) -> parameters:
    result = parameters()
    vars(result).update(values)
    return result


def run_peer(capture: Capture) -> np.ndarray:
    pulse = pulseShape(create_parameters(pulseType="rrc", SpS=4, nFilterTaps=257, rollOff=0.1))
    samples = decimate(firFilter(pulse, capture.rx), create_parameters(SpSin=4, SpSout=2))
    samples = edc(samples, create_parameters(L=375, D=16.988, Fc=193.4145e12, Fs=20e9, Rs=10e9))
    symbols = len(samples) // 2
    stages = create_parameters(
        nTaps=15,
        SpS=2,
        M=64,
        alg=["cma", "rde"],
        mu=[1e-3, 2e-4],
        L=[symbols // 4, symbols - symbols // 4],
        numIter=2,
        prgsBar=False,
    )
    equalized = mimoAdaptEqualizer(pnorm(samples), stages)
    return cpr(equalized, create_parameters(alg="bps", M=64, N=85, B=32, Ts=1e-10))


def measure_time(run: Callable[[Capture], object], capture: Capture) -> tuple[object, float]:
    run(replace(capture, rx=capture.rx[: 2**16]))
    start = time.process_time()
    return run(capture), time.process_time() - start


def measure_memory_ratio(capture: Capture) -> float:
    """Return the peak of allocated memory, the capture included, over the capture's size."""
    tracemalloc.start()
    receive(capture)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak_bytes / (capture.rx.nbytes + capture.tx.nbytes)


def print_scaling() -> None:
    print(
        "| Symbols | Simulation, CPU s | Receiver with all baselines, CPU s | Peak over capture |"
    )
    print("| --- | --- | --- | --- |")
    receive(simulate("fiber-375km", LinkSettings(symbols=2**14)))
    for symbols in (105_000, 1_050_000):
        start = time.process_time()
        capture = simulate("fiber-375km", LinkSettings(symbols=symbols))
        middle = time.process_time()
        receive(capture)
        seconds = f"{middle - start:.2f} | {time.process_time() - middle:.2f}"
        print(f"| {symbols:,} | {seconds} | {measure_memory_ratio(capture):.2f} |")


def main() -> None:
    print_scaling()
    capture = replace(simulate("fiber-375km", LinkSettings(symbols=SYMBOLS)), fiber_km=None)
    blind = ReceiverSettings(blind=True)
    rows = {
        "hwnleq, trained with pilots": measure_time(receive, capture),
        "hwnleq, blind": measure_time(lambda c: receive(c, None, blind), capture),
    }
    # The peer's symbols get our alignment and linear filter, and pilots against its slips, free.
    symbols, peer_seconds = measure_time(run_peer, capture)
    rows["OptiCommPy, blind"] = receive(Capture(symbols, capture.tx)), peer_seconds
    print(f"\nfiber-375km at 1 dBm with lasers, {SYMBOLS:,} symbols\n")
    print("| Receiver | Q, dB | CPU s | Peer's time over this |")
    print("| --- | --- | --- | --- |")
    for name, (received, seconds) in rows.items():
        q_db = received.baselines["linear"].q_db
        print(f"| {name} | {q_db:.2f} | {seconds:.2f} | {peer_seconds / seconds:.1f} |")


if __name__ == "__main__":
    main()
