"""One run from a raw record to a fixed-point split-step equalizer, on each of several seeds.

The record is 40 GSa/s of the 375 km link at 1 dBm, with lasers, a 150 MHz offset, a polarization
rotation, I/Q imbalance and an unknown delay. Even seeds come from our simulator, and odd ones from
the tests' own, in which the imbalance alternates between receiver and transmitter. The run is told
the two rates, and not the fiber. Exits with 1 if a seed misses a target.
"""

import argparse
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hwnleq

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.dsp import generators

LINEAR_Q_DB = 7.5
GAIN_DB = 2.0


def simulate_record(seed: int, symbols: int) -> tuple[str, hwnleq.Capture]:
    if seed % 2:
        location = ("receiver", "transmitter")[seed // 2 % 2]
        capture = generators.simulate_kerr_record(
            seed // 2, symbols, steps=10, imbalance_at=location
        )
        return f"tests, imbalance in the {location}", capture
    rng = np.random.default_rng(seed)
    link = {
        "symbols": symbols,
        "rotation_deg": rng.uniform(-180, 180),
        "delay_symbols": rng.uniform(0, symbols),
        "iq_gain_db": 0.8,
        "iq_phase_deg": 6.0,
    }
    settings = {"seed": seed} | {f"link.{name}": value for name, value in link.items()}
    return "hwnleq", replace(hwnleq.simulate("fiber-375km", settings=settings), fiber_km=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--symbols", type=int, default=2**17)
    options = parser.parse_args()
    print("| Seed | Simulator | Linear Q, dB | Fixed split-step Q, dB | Gain, dB | CPU s |")
    print("| --- | --- | --- | --- | --- | --- |")
    missed = 0
    for seed in options.seeds:
        source, capture = simulate_record(seed, options.symbols)
        start = time.process_time()
        with TemporaryDirectory() as directory:
            result = hwnleq.run(capture, Path(directory, "run"), model="split-step", until="export")
        linear, fixed = (result.report.quality[name].q_db for name in ("linear", "fixed"))
        missed += linear < LINEAR_Q_DB or fixed - linear < GAIN_DB
        figures = f"{linear:.2f} | {fixed:.2f} | {fixed - linear:.2f}"
        print(f"| {seed} | {source} | {figures} | {time.process_time() - start:.0f} |", flush=True)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n{missed} seeds miss {LINEAR_Q_DB} dB or {GAIN_DB} dB of gain. Peak {peak_mb:.0f} MB.")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
