"""The table cells of a signal quality, for the terminal and for a paper."""

from hwnleq.reporting import formatting
from hwnleq.reporting.formatting import UNDEFINED, format_count, format_decimal, format_ratio
from hwnleq.reporting.schema import Report
from hwnleq.signals.metrics import Quality, ber_to_q_db, compute_gain


def compute_gain_interval(
    linear: Quality | None, quality: Quality
) -> tuple[float | None, float | None]:
    """The gain in Q between the nearest, and between the farthest, ends of the BER intervals."""
    if linear is None or not (linear.bits and quality.bits):
        return None, None
    return compute_gain(linear, quality).least_q_db, _negate(
        compute_gain(quality, linear).least_q_db
    )


def compute_q_interval(quality: Quality) -> tuple[float | None, float | None]:
    return ber_to_q_db(quality.ber_high or 0), ber_to_q_db(quality.ber_low or 0)


def format_paper_cells(quality: Quality, linear: Quality | None) -> dict[str, str]:
    """Cells by heading. `linear` is the baseline of the gain."""
    low, high = compute_gain_interval(linear, quality)
    gain_interval = f"[{format_decimal(low)}, {format_decimal(high)}]"
    gain = formatting.format_gain(compute_gain(linear, quality) if linear else None)
    return {
        "BER": format_ratio(quality.ber),
        "BER CI": _format_ber_interval(quality),
        "Q (dB)": format_decimal(quality.q_db),
        "SNR (dB)": format_decimal(None if quality.bits else quality.snr_db),
        **_format_waveform_cells(quality),
        "Gain (dB)": gain.removesuffix(" dB"),
        "Gain CI": "" if low is None or high is None else gain_interval,
        "GMI (bit)": format_decimal(quality.gmi_bits, 3),
    }


def list_quality_records(report: Report) -> list[dict[str, str]]:
    """The headings are short, so that the table fits 80 columns."""
    scored = formatting.get_scored_equalizers(report)
    has_one_size = len({quality.bits for quality in scored.values()}) == 1
    return [
        {
            "Equalizer (test)": formatting.get_equalizer_name(name),
            "BER": format_ratio(quality.ber),
            "Errors": format_count(quality.errors),
            "Bits": "" if has_one_size else format_count(quality.bits),
            "Q dB": format_decimal(quality.q_db),
            "SNR dB": format_decimal(quality.snr_db),
            "EVM %": format_decimal(quality.evm_percent, 1),
            "GMI": format_decimal(quality.gmi_bits, 3),
            "NGMI": format_decimal(quality.ngmi, 3),
            **_format_waveform_cells(quality),
            "Gain": formatting.format_gain(report.gain.get(name)),
        }
        for name, quality in scored.items()
    ]


def _format_ber_interval(quality: Quality) -> str:
    """With one exponent, as in [0.95, 1.10]e-3, so that the table fits the width of a page."""
    if quality.ber_low is None or not quality.ber_high:
        return UNDEFINED
    high, exponent = format_ratio(quality.ber_high).split("e")
    return f"[{quality.ber_low / 10 ** int(exponent):.2f}, {high}]e{exponent}"


def _format_waveform_cells(quality: Quality) -> dict[str, str]:
    return {
        "NMSE (dB)": format_decimal(quality.nmse_db),
        "ACPR (dBc)": format_decimal(quality.acpr_db),
    }


def _negate(value: float | None) -> float | None:
    return None if value is None else -value
