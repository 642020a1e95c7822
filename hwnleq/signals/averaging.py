"""The mean quality of repeated runs, with a confidence interval over the repetitions."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from hwnleq.signals.metrics import CONFIDENCE, Quality, ber_to_q_db, compute_ber_interval

_AVERAGED_FIELDS = ("snr_db", "gmi_bits", "ngmi", "nmse_db", "acpr_db")


def compute_mean_margin(values: Sequence[float]) -> float:
    """Half the width of Student's t interval of the mean; 0 for a single value."""
    if len(values) < 2:
        return 0.0
    from scipy.special import stdtrit  # a sweep without repetitions needs no SciPy

    quantile = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return quantile * stdev(values) / math.sqrt(len(values))


def average_qualities(qualities: Sequence[Quality], record_count: int) -> Quality:
    """Average runs that were tested on `record_count` different records.

    The BER interval covers Student's t interval of log BER over the runs, and the Clopper-Pearson
    interval of the records' bits. Runs on one record repeat its bits, which count once.
    """
    if len(qualities) == 1:
        return qualities[0]
    means = {
        name: None if None in values else fmean(values)
        for name in _AVERAGED_FIELDS
        for values in [[getattr(quality, name) for quality in qualities]]
    }
    symbols = round(record_count * fmean(quality.symbols for quality in qualities))
    counts = [(quality.errors or 0, quality.bits) for quality in qualities if quality.bits]
    if len(counts) < len(qualities):
        return Quality(symbols=symbols, **means)  # type: ignore[arg-type]
    ber = fmean(errors / bits for errors, bits in counts)
    bits = round(record_count * fmean(bits for _, bits in counts))
    errors = math.ceil(round(ber * bits, 6))
    low, high = compute_ber_interval(errors, bits)
    # Half an error keeps the logarithm of an error-free run finite.
    ratio = math.exp(compute_mean_margin([math.log(max(e, 0.5) / n) for e, n in counts]))
    low, high = min(low, ber / ratio), min(max(high, ber * ratio), 1.0)
    return Quality(
        ber, errors, bits, ber_to_q_db(ber), ber_low=low, ber_high=high, symbols=symbols, **means
    )
