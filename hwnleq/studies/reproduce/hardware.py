"""Every model in fixed point, with its measured DSP slices."""

import math

from hwnleq.reporting.charts import LinePlot
from hwnleq.reporting.formatting import format_decimal, format_si
from hwnleq.studies.reproduce.study import BASELINE_DEFINITION, RunResult, Settings, Study
from hwnleq.targets.target import Target
from hwnleq.training.settings import MODELS

SYMBOL_RATE = 10e9
HARDWARE_MODELS = [
    name
    for name, model in MODELS.items()
    if model.has_hardware and not model.requires_module and name != "trellis"  # needs PAM
]
PAPER_MODELS = [name for name in HARDWARE_MODELS if "variant" in MODELS[name].model_fields]
DEFAULT_VARIANTS: dict[str, Settings] = {name: {"name": name} for name in HARDWARE_MODELS}
LINE_RATE: Settings = {  # the model of examples/line-rate.toml
    "steps": 2,
    "first_taps": 19,
    "step_taps": 7,
    "last_taps": 19,
    "input_bits": 9,
    "activation_bits": 7,
    "weight_bits": 7,
    "signed_digits": 2,
    "quantized_epochs": 6,
    "fit_to_part": True,
    "fit_margin": 0.03,
}


def list_paper_variants(study: Study, names: list[str]) -> dict[str, Settings]:
    """The paper variants of `names`, or of every model in a full study: they are slow to train."""
    selected = study.select_grid(names, PAPER_MODELS)
    return {f"{name}, paper": {"name": name, "variant": "paper"} for name in selected}


def get_ideal_link(study: Study) -> Settings:
    return study.get_fiber_link(3) | {"link.linewidth_hz": 0}


def build_page(study: Study) -> None:
    study.title = "Every model in hardware"
    study.preface += [
        "Each model has its default settings, on the ideal `fiber-375km` link at 3 dBm. Quality is "
        "that of the bit-accurate reference on test symbols; the Bi-GRU exists only in floating "
        "point. The papers give none of these figures. A row marked *paper* has "
        '`model.variant = "paper"`; `--full` adds that variant of every network.',
        BASELINE_DEFINITION,
    ]
    link = get_ideal_link(study)
    variants = DEFAULT_VARIANTS | list_paper_variants(study, ["cnn", "dnn"])
    runs = {
        label: study.request_run(link, "synth", **model)
        for label, model in sorted(variants.items())
    }
    lanes = link | {"hardware.lanes": "auto"}
    runs["line-rate recipe"] = study.request_run(lanes, "synth", name="split-step", **LINE_RATE)
    _add_quality_section(study, runs | {"bi-gru": study.request_run(link, name="bi-gru")})
    _add_resource_section(study, runs)


def _count_line_rate_dsp(run: RunResult) -> int | None:
    mapping, rate = run.report.mapping, run.report.throughput.symbols_s
    if mapping is None or mapping.row.dsp is None or not rate:
        return None
    return mapping.row.dsp * math.ceil(SYMBOL_RATE / rate)


def _add_quality_section(study: Study, runs: dict[str, RunResult]) -> None:
    first = runs["split-step"]
    bound = first.compute_gain_db("back-propagation")
    study.add_section(
        "Gain against cost",
        f"The best linear Q is {format_decimal(first.baseline.q_db)} dB, and full back-propagation "
        f"gains {format_decimal(bound)} dB. Multiplications are real, per symbol and polarization. "
        "Slices at line rate are Yosys' count for the design as built, times the copies of it that "
        "10 GBd needs. Only the line-rate recipe was built at that rate. The small models also "
        "multiply in LUTs, so few slices do not mean that the copies would fit.",
    )
    by_multiplications, by_dsp, rows = {}, {}, []
    for name, run in runs.items():
        final, counts = run.report.final_equalizer or "fixed", run.report.multiplications
        gain_db = run.compute_gain_db(final)
        by_multiplications[name] = [(counts.total or counts.paper, gain_db)]
        by_dsp[name] = [(_count_line_rate_dsp(run), gain_db)]
        q_db = (run[equalizer].q_db for equalizer in ("float", "pruned", "fixed"))
        rows.append((name, *q_db, run[final], gain_db))
    y_label, bound_line = "gain in Q over best linear, dB", ("back-propagation", bound)
    part_line = (f"DSP slices of one {Target().part.name}", Target().part.dsp)
    x_label = "real multiplications per symbol"
    left = LinePlot(x_label, y_label, by_multiplications, bound_line, log_x=True)
    right = LinePlot("DSP slices at 120 Gb/s", y_label, by_dsp, bound_line, part_line, log_x=True)
    study.add_figure("gain-against-cost", left, right)
    study.add_table(("Model", "Float Q", "Pruned Q", "Fixed Q", "BER (errors)", "Gain, dB"), rows)


def _add_resource_section(study: Study, runs: dict[str, RunResult]) -> None:
    study.add_section(
        "Real multiplications against measured DSP slices",
        f"The RTL for both polarizations on {Target().part.name}, as Yosys maps it. The clock of "
        f"{Target().clock_mhz:g} MHz is a target. *Paper* is the size as the paper counts "
        "it; *receiver* is all that the hardware does, with triplets, merged PCA and without zero "
        "weights. The last column has the mismatches of qonnx, C-simulation and RTL simulation.",
    )
    rows = []
    for name, run in runs.items():
        report = run.report
        counts, throughput = report.multiplications, report.throughput
        row = report.mapping and report.mapping.row
        used = [getattr(row, key, None) for key in ("dsp", "lut", "carry", "bram_18k")]
        checks = [report.checks[check] for check in ("qonnx", "csim", "rtl")]
        results = (c.status if c.status == "not run" else str(c.mismatches) for c in checks)
        rate = format_si(throughput.gbit_s * 1e9, "b/s") if throughput.gbit_s else None
        timing = (throughput.lanes, throughput.ii, rate, _count_line_rate_dsp(run))
        rows.append((name, counts.paper, counts.total, *used, *timing, ", ".join(results)))
    counts_headings = ("Paper", "Receiver", "DSP", "LUT", "CARRY8", "BRAM18", "Lanes", "II")
    headings = ("Model", *counts_headings, "Throughput", "DSP at 120 Gb/s", "Mismatches")
    study.add_table(headings, rows)
