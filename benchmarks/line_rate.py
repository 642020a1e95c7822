"""The line-rate design, and what its fixed coefficients give away from their training point.

    python benchmarks/line_rate.py > reports/line-rate.md

It resumes the runs in runs/line-rate*.
"""

from pathlib import Path

import hwnleq
from hwnleq.dsp.receiver_state import Received
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.pipeline.reference_stages import equalize_indices
from hwnleq.pipeline.run_directory import MODEL, RECEIVED
from hwnleq.signals.metrics import measure_quality
from hwnleq.targets.parts import RESOURCES

RECIPE = Path(__file__).parents[1] / "examples" / "line-rate.toml"
LASERS = {"link.linewidth_hz": 100e3}


def run_recipe(name, until=None, **settings):
    return hwnleq.run(RECIPE, f"runs/{name}", until=until, settings=settings)


def print_row(label, quality, fixed):
    linear, bound = quality["linear"].q_db, quality["back-propagation"].q_db
    figures = (linear, fixed.q_db, fixed.q_db - linear, bound)
    errors = f"{fixed.errors:,} of {fixed.bits:,}"
    print(f"| {label} | {' | '.join(f'{each:.2f}' for each in figures)} | {errors} |")


def main():
    built = run_recipe("line-rate")
    report, model = built.report, read_model(built.folder / MODEL)
    speed, part = report.throughput, report.target.part
    print(
        f"# {speed.gbit_s:g} Gb/s on one FPGA\n\n"
        "Made by `python benchmarks/line_rate.py` from `examples/line-rate.toml`: "
        f"{speed.lanes} dual-polarization lanes at II = {speed.ii}, which is "
        f"{speed.gbit_s:g} Gb/s at the target clock of {speed.clock_mhz:g} MHz, with "
        f"{report.multiplications.total} real multiplications per symbol. This is the nonlinear "
        "equalizer alone, without the linear receiver, as counted by Yosys. Vivado has not "
        "confirmed the clock.\n\n"
        f"| Resource | Yosys | {part.name} | Share |\n| --- | ---: | ---: | ---: |"
    )
    for key, name in RESOURCES.items():
        used, available = getattr(report.mapping.row, key), getattr(part, key)
        print(f"| {name} | {used:,} | {available:,} | {used / available:.0%} |")
    print("\n| Check | Symbols | Mismatches |\n| --- | ---: | ---: |")
    for name, check in report.checks.items():
        print(f"| {name}: {check.status} | {check.symbols:,} | {check.mismatches} |")
    print(
        "\nQ in dB, in fixed point, on test symbols. On each other capture the receiver's linear "
        "filter adapts, and the equalizer keeps its coefficients unless the row says otherwise.\n\n"
        "| Link | Linear | Equalizer | Gain | Full back-propagation | Bit errors |\n"
        "| --- | ---: | ---: | ---: | ---: | ---: |"
    )
    print_row("ideal, 1 dBm, as trained", report.quality, report.quality["fixed"])
    for label, settings in (
        ("ideal, 0 dBm", {"link.power_dbm": 0}),
        ("ideal, 2 dBm", {"link.power_dbm": 2}),
        ("lasers on, 1 dBm", LASERS),
    ):
        other = run_recipe("line-rate-other", "receive", seed=1, **settings)
        received = Received.load(other.folder / RECEIVED)
        test = received.split.test
        outputs = equalize_indices(model, received.symbols, test)
        fixed = measure_quality(received.constellation, received.target[test], **outputs)
        print_row(label, other.report.quality, fixed)
    quality = run_recipe("line-rate-other", "export", seed=1, **LASERS).report.quality
    print_row("lasers on, 1 dBm, trained there", quality, quality["fixed"])


if __name__ == "__main__":
    main()
