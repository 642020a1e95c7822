"""Number formats and summary sentences, shared by the HTML page and the terminal."""

from dataclasses import dataclass
from typing import Literal

from hwnleq.reporting.schema import CHECKS, Report
from hwnleq.signals.metrics import HD_FEC_BER, SD_FEC_BER, Gain, Quality
from hwnleq.targets.resources import ResourceRow, describe_timing_failure

UNDEFINED = "-"
MIN_BASELINE_ERRORS = 30  # with fewer, the report says that a gain cannot be measured
EQUALIZER_NAMES = {
    "fixed": "fixed point",
    "dd-lms": "DD-LMS",
    "minimum-distance": "minimum distance",
    "dfe": "DFE",
    "mlse": "MLSE",
    "back-propagation": "ideal DBP",
}
CHECK_NAMES = {
    "brevitas": "Brevitas",
    "qonnx": "qonnx executor",
    "csim": "HLS C-simulation",
    "rtl": "RTL simulation",
    "cosim": "HLS co-simulation",
}
TOOL_NAMES = {
    "yosys": "Yosys",
    "vitis-hls": "Vitis HLS",
    "vivado-hls": "Vivado HLS",
    "vivado": "Vivado",
    "quartus": "Quartus",
}


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "neutral", "bad"]
    headline: str
    sentences: list[str]


def format_count(value: int | None) -> str:
    return UNDEFINED if value is None else f"{value:,}"


def format_quantity(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


def format_decimal(value: float | None, digits: int = 2) -> str:
    return UNDEFINED if value is None else f"{value:z.{digits}f}"


def format_ratio(value: float | None) -> str:
    """Format an error ratio, as in 1.23e-4."""
    if not value:
        return UNDEFINED if value is None else "0"
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def format_si(value: float, unit: str) -> str:
    steps = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
    scale, prefix = next((step for step in steps if value >= step[0]), (1, ""))
    return f"{value / scale:.4g} {prefix}{unit}"


def format_percent(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}".replace(".0%", "%")


def get_equalizer_name(key: str) -> str:
    return EQUALIZER_NAMES.get(key, key)


def get_check_name(key: str) -> str:
    return CHECK_NAMES.get(key, key)


def format_source(row: ResourceRow) -> str:
    return f"{TOOL_NAMES.get(row.tool, row.tool)} {row.stage.removeprefix('hls-')}"


def get_gain_db(gain: Gain) -> float | None:
    """The gain in Q-factor, or in SNR for a waveform."""
    return gain.q_db if gain.snr_db is None else gain.snr_db


def format_gain(gain: Gain | None) -> str:
    """Show a value in dB only if the difference is statistically significant."""
    if gain is None:
        return ""
    if not (gain.significant or gain.worse):
        return "none"
    decibels = get_gain_db(gain)
    if decibels is None and gain.significant and gain.least_q_db is not None:
        return f"> {gain.least_q_db:.2f} dB"  # zero errors give only a lower bound
    if decibels is None:
        return "better" if gain.significant else "worse"
    return f"{decibels:+.2f} dB"


def format_fec_status(quality: Quality) -> str:
    """The strictest FEC limit that the whole confidence interval lies below."""
    if quality.ber_high is None or quality.ber_low is None:
        return UNDEFINED
    if quality.ber_high < HD_FEC_BER:
        return "below HD-FEC"
    if quality.ber_high < SD_FEC_BER:
        return "below SD-FEC"
    return "above SD-FEC" if quality.ber_low > SD_FEC_BER else "near SD-FEC"


def get_scored_equalizers(report: Report) -> dict[str, Quality]:
    """The equalizers that have a score: the simplest first, and the nonlinear baselines last."""
    order = {"minimum-distance": -2, "dd-lms": -1, "dfe": 1, "mlse": 2, "back-propagation": 3}
    names = sorted(report.quality, key=lambda name: order.get(name, 0))
    return {name: quality for name in names if (quality := report.quality[name])}


def format_link(report: Report) -> str:
    if (link := report.link) is None:
        return ""
    parts = [link.modulation or "waveform", format_quantity(link.channels, "channel")]
    return ", ".join([*parts, format_si(link.symbol_rate, "Bd")] if link.symbol_rate else parts)


def format_throughput(report: Report) -> str | None:
    throughput = report.throughput
    if throughput.gbit_s:
        return format_si(throughput.gbit_s * 1e9, "b/s")
    return format_si(throughput.symbols_s, " inputs/s") if throughput.symbols_s else None


def describe_clock(report: Report) -> str:
    """The clock is a target until Vivado has timed this design at it, on this part."""
    assert report.target is not None
    target, design = report.target, "rtl" if report.rtl else "hls"
    rows = [
        row
        for row in report.resources
        if (row.design, row.stage, row.tool) == (design, "implementation", "vivado")
        and target.part.name.removeprefix("xc") in (row.part or "").lower()
        and abs((row.clock_ns or 0) - target.clock_ns) < 0.002
        and row.timing_met is not None
    ]
    if not rows:
        return f"a target clock of {target.clock_mhz:g} MHz, which Vivado has not confirmed"
    failures = [describe_timing_failure(row) for row in rows if not row.timing_met]
    outcome = f"missed {failures[0]}" if failures else "met"
    return f"a target clock of {target.clock_mhz:g} MHz, which Vivado {outcome}"


def collect_notes(report: Report) -> list[str]:
    parts = (report, report.training, report.hls, report.rtl)
    notes = list(dict.fromkeys(note for part in parts if part for note in part.notes))
    if report.network and (operations := report.network.host_operations):
        notes.append(f"These operations run on the host, not in hardware: {'; '.join(operations)}.")
    rounded = ((name, check) for name, check in report.checks.items() if check.float32_differences)
    return notes + [f"{get_check_name(name)}: {check.detail}." for name, check in rounded]


def build_verdict(report: Report) -> Verdict:
    quality_verdict = _build_quality_verdict(report)
    sentences = [
        *quality_verdict.sentences,
        *_describe_checks(report),
        *_describe_throughput(report),
    ]
    failed = [
        get_check_name(name) for name, check in report.checks.items() if check.status == "fail"
    ]
    if not (failed or report.failure):
        return Verdict(quality_verdict.tone, quality_verdict.headline, sentences)
    headline = (
        f"Not bit-exact: {_join_names(failed)} failed." if failed else "The run did not finish."
    )
    return Verdict("bad", headline, [quality_verdict.headline, *sentences])


def _build_quality_verdict(report: Report) -> Verdict:
    linear, name = report.baseline_quality, report.final_equalizer
    if linear is None and report.network:
        size = format_quantity(report.multiplications.total or 0, "multiplication")
        return Verdict("neutral", f"{report.model} performs {size} per input.", [])
    if linear is None:
        return Verdict("neutral", "No symbols were evaluated.", [])
    if name is None or (quality := report.quality[name]) is None:
        headline = f"The linear equalizer alone reaches {format_quality(linear)}."
        return Verdict("neutral", headline, ["No nonlinear equalizer has been trained yet."])
    gain = report.gain[name]
    subject = f"The {'fixed-point' if name == 'fixed' else 'floating-point'} {report.model}"
    sentences = [describe_test_result(quality, linear)]
    if report.baseline != "linear":
        sentences.append(f"The best linear baseline is {get_equalizer_name(report.baseline)}.")
    if gain.worse:
        return Verdict("bad", f"{subject} is worse than the linear equalizer.", sentences)
    if not gain.significant:
        if linear.errors is not None and linear.errors < MIN_BASELINE_ERRORS:
            sentences.append(
                "The linear equalizer makes too few errors to measure a gain. "
                "Use a longer record, or add noise with capture.loading_snr_db."
            )
        headline = f"{subject} shows no significant gain over the linear equalizer."
        return Verdict("neutral", headline, sentences)
    headline = f"{subject} makes significantly fewer errors than the linear equalizer."
    if (gain_db := get_gain_db(gain)) is not None:
        metric = "Q-factor" if linear.bits else "SNR"
        headline = f"{subject} gains {gain_db:.2f} dB in {metric} over the linear equalizer."
    return Verdict("good", headline, sentences)


def format_quality(quality: Quality) -> str:
    if not quality.bits:
        return f"SNR {format_decimal(quality.snr_db)} dB"
    return f"BER {format_ratio(quality.ber)} ({format_quantity(quality.errors or 0, 'error')})"


def describe_test_result(quality: Quality, linear: Quality) -> str:
    size = f"{quality.bits:,} bits" if quality.bits else f"{quality.symbols:,} waveform samples"
    return (
        f"Test set of {size}: {format_quality(quality)}, versus {format_quality(linear)} for the "
        "linear equalizer."
    )


def _describe_checks(report: Report) -> list[str]:
    if report.network is None:
        return []
    passed = [
        get_check_name(name) for name, check in report.checks.items() if check.status == "pass"
    ]
    skipped = [get_check_name(name) for name in CHECKS if report.checks[name].status == "not run"]
    sentences = [f"Bit-exact with the reference: {_join_names(passed)}."] if passed else []
    return sentences + ([f"Not run: {_join_names(skipped)}."] if skipped else [])


def _describe_throughput(report: Report) -> list[str]:
    throughput, link = report.throughput, report.link
    if not (throughput.symbols_s and report.target):
        return []
    subject = "RTL throughput:" if report.rtl else "Planned HLS throughput: at most"
    sentence = f"{subject} {format_throughput(report)} at {describe_clock(report)}."
    if not (link and link.symbol_rate):
        return [sentence]
    rate_fraction = throughput.symbols_s / link.symbol_rate
    if rate_fraction > 0.9999:
        return [f"{sentence} This reaches the line rate."]
    factor = f"{1 / rate_fraction:,.{2 * (rate_fraction > 0.1)}f}"
    advice = "hwnleq search looks for a design that reaches it"
    return [f"{sentence} The line rate is {factor} times as high; {advice}."]


def _join_names(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
