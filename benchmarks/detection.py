"""BER of the default model against the DFE and the MLSE, on real-valued test channels.

python -m benchmarks.detection DIRECTORY [CHANNEL...]
"""

import sys
from functools import partial
from pathlib import Path

import hwnleq
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from tests import isi_channels

SYMBOL_COUNT = 2**17
simulate_isi = partial(isi_channels.simulate_isi, symbols=SYMBOL_COUNT)
FADED_LINK = LinkSettings(
    symbols=SYMBOL_COUNT, symbol_rate=40e9, length_km=12, cutoff_ratio=0.7, snr_db=24
)
CHANNELS = {
    "null": lambda: simulate_isi([0.227, 0.46, 0.688, 0.46, 0.227], 16),
    "tail": lambda: simulate_isi([0.85**k for k in range(40)], 14),
    "precursors": lambda: simulate_isi([0.3, 0.6, 0.9, 1, 0.2], 14),
    "square": lambda: simulate_isi([0.4, 1, 0.7], 15, square=0.2),
    "colored": lambda: simulate_isi([1, 0.8], 7, noise_pole=-0.7),
    "echo": lambda: simulate_isi([1, 0.3, *[0] * 10, 0.8], 11),
    "short": lambda: simulate_isi([0.407, 0.815, 0.407], 11, symbols=8000),
    "pam8": lambda: simulate_isi([1, 0.8, 0.2], 25, levels=8),
    "fading": lambda: simulate("imdd-100g", FADED_LINK),
}


def main() -> None:
    directory, names = Path(sys.argv[1]), sys.argv[2:] or CHANNELS
    print("| Channel | Model | Linear | DFE | MLSE | Model in fixed point |")
    for name in names:
        report = hwnleq.run(CHANNELS[name](), directory / name, until="export").report
        qualities = (report.quality[key] for key in ("linear", "dfe", "mlse", "fixed"))
        rates = " | ".join(f"{each.ber:.1e}" for each in qualities if each)
        print(f"| {name} | {report.model} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
