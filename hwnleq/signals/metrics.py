"""Signal quality metrics: BER, Q-factor, SNR, EVM, GMI and NGMI."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation, encode_gray
from hwnleq.signals.demapper import Demapper
from hwnleq.signals.priors import compute_entropy_bits
from hwnleq.signals.waveform_metrics import compute_acpr_db, compute_nmse_db

CONFIDENCE = 0.95
HD_FEC_BER = 3.8e-3  # 7% overhead
SD_FEC_BER = 2.0e-2  # 20% overhead
BINS_PER_CELL = 64
VARIANCE_SEARCH_SYMBOLS = 2**12


@dataclass(frozen=True)
class Quality:
    """Quality metrics of recovered symbols, None where undefined. Field names are report keys."""

    ber: float | None = None
    errors: int | None = None
    bits: int | None = None
    q_db: float | None = None
    snr_db: float | None = None
    ber_low: float | None = None  # with `ber_high`, the Clopper-Pearson interval at CONFIDENCE
    ber_high: float | None = None
    gmi_bits: float | None = None  # per symbol of one channel
    symbols: int = 0  # per channel
    evm_percent: float | None = None  # derived from `snr_db`, so `limit_snr` limits it too
    ngmi: float | None = None
    nmse_db: float | None = None  # of a waveform
    acpr_db: float | None = None  # of a waveform

    def __post_init__(self) -> None:
        evm_percent = None if self.snr_db is None else 100 * 10 ** (-self.snr_db / 20)
        object.__setattr__(self, "evm_percent", evm_percent)


@dataclass(frozen=True)
class Gain:
    """The gain of one equalizer over another on the same symbols. Field names are report keys."""

    q_db: float | None  # None where either made no errors, and for a waveform
    snr_db: float | None  # for a waveform only: on symbols, SNR overstates a network's gain
    significant: bool  # better, and the confidence intervals do not overlap
    worse: bool  # worse, and the confidence intervals do not overlap
    least_q_db: float | None = None  # between the unfavorable ends of the two intervals


def measure_quality(
    constellation: Constellation | None,
    target: NDArray,
    *,
    soft: NDArray | None = None,
    decisions: NDArray | None = None,
    llr: NDArray | None = None,
    noise_variance: float | None = None,
    rails: int | None = None,
    demaps: bool = True,
) -> Quality:
    """Score `soft` rails, point indices `decisions` [symbols, channels], or both against `target`.

    Without `decisions`, `soft` is demapped with the priors at `noise_variance` per rail, which
    defaults to that of `soft`. Without `soft` there is no SNR. The GMI is that of `llr` [symbols,
    channels x bits] as it is, or else that of a Gaussian demapper on `soft`, which is slow for many
    points and is skipped without `demaps`. The ACPR of a waveform needs `rails`, the number of
    columns per channel.
    """
    snr = None if soft is None else compute_snr_db(target, soft)
    if constellation is None:
        assert soft is not None
        nmse_db = compute_nmse_db(target, soft)
        acpr_db = compute_acpr_db(target, soft, rails) if rails else None
        return Quality(snr_db=snr, symbols=len(target), nmse_db=nmse_db, acpr_db=acpr_db)
    if soft is None and decisions is None:
        raise ValueError("measure_quality needs soft symbols or decisions")
    gmi = None if llr is None else _compute_llr_gmi_bits(constellation, target, llr)
    constellation = constellation.simplify_labels()
    if soft is not None and snr is None:
        soft = np.nan_to_num(soft, posinf=2, neginf=-2)  # of a diverged network
    if noise_variance is None and soft is not None and constellation.priors:
        noise_variance = compute_noise_variance(target, soft)
    demapper = Demapper(constellation, noise_variance or 0.0)
    errors, labels = 0, constellation.point_labels.astype(np.uint16)
    for rows in split_rows(len(target)):
        if decisions is None:
            assert soft is not None
            decided = demapper.decide_indices(soft[rows])
        else:
            decided = decisions.reshape(len(target), -1)[rows].astype(np.int64)
        sent = constellation.decide_indices(target[rows])
        errors += int(np.bitwise_count(labels[sent] ^ labels[decided]).sum())
    bits = target.size * constellation.bits_per_symbol // constellation.rails
    low, high = compute_ber_interval(errors, bits)
    if gmi is None and soft is not None and demaps:
        gmi = _compute_gmi_bits(constellation, target, soft)
    ber = errors / bits
    ngmi = None if gmi is None else _compute_ngmi(constellation, target, gmi)
    return Quality(ber, errors, bits, ber_to_q_db(ber), snr, low, high, gmi, len(target), ngmi=ngmi)


def compute_gain(linear: Quality, other: Quality) -> Gain:
    """The gain of `other` over `linear`: from counted errors, or from SNR for a waveform."""
    if linear.ber_low is None or other.ber_low is None:
        if linear.snr_db is None or other.snr_db is None:
            return Gain(None, None, significant=False, worse=False)
        # An error power over n samples is known to 4.34 sqrt(2 / n) dB (one standard deviation).
        margin = 2 * 1.96 * 4.34 * math.sqrt(2 / max(other.symbols, 1))
        snr = other.snr_db - linear.snr_db
        return Gain(None, snr, significant=snr > margin, worse=snr < -margin)
    assert linear.ber_high is not None and other.ber_high is not None
    return Gain(
        _subtract_optional(other.q_db, linear.q_db),
        None,
        significant=other.ber_high < linear.ber_low,
        worse=other.ber_low > linear.ber_high,
        least_q_db=_subtract_optional(ber_to_q_db(other.ber_high), ber_to_q_db(linear.ber_low)),
    )


def limit_snr(baseline: Quality, network: Quality) -> Quality:
    """Limit a network's SNR on symbols to the baseline's SNR plus its significant gain in Q.

    Training pulls symbols onto the constellation, which raises SNR even if no error is corrected.
    """
    if network.snr_db is None or baseline.snr_db is None or not network.bits:
        return network
    gain, gain_db = compute_gain(baseline, network), 0.0
    if gain.significant or gain.worse:
        gain_db = gain.q_db or gain.least_q_db or 0.0
    return replace(network, snr_db=min(network.snr_db, baseline.snr_db + gain_db))


def _subtract_optional(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one - other


def compute_noise_variance(target: NDArray, soft: NDArray) -> float:
    """Return the mean squared error of one rail."""
    return float(np.mean(np.square(soft - target), dtype=np.float64))


def ber_to_q_db(ber: float) -> float | None:
    """20 log10(sqrt(2) erfcinv(2 BER)), which is undefined without errors and from BER 0.5 up."""
    return 20 * math.log10(-NormalDist().inv_cdf(ber)) if 0 < ber < 0.5 else None


def compute_ber_interval(errors: int, bits: int) -> tuple[float, float]:
    """The exact binomial (Clopper-Pearson) interval."""
    from scipy.special import betaincinv  # reading a stored Quality needs no SciPy

    tail = (1 - CONFIDENCE) / 2
    low = betaincinv(errors, bits - errors + 1, tail) if errors else 0.0
    high = betaincinv(errors + 1, bits - errors, 1 - tail) if errors < bits else 1.0
    return float(low), float(high)


def compute_snr_db(target: NDArray, soft: NDArray) -> float | None:
    """|a x|^2 / |y - a x|^2 at the least-squares gain a, so that shrinking y gains nothing."""
    if not np.isfinite(soft).all():
        return None

    def iterate_pairs() -> Iterator[tuple[NDArray, NDArray]]:
        for rows in split_rows(len(target)):
            yield target[rows].astype(np.float64).ravel(), soft[rows].astype(np.float64).ravel()

    power, correlation = np.sum([(x @ x, x @ y) for x, y in iterate_pairs()], axis=0)
    scale = correlation / power
    signal = scale**2 * power
    noise = sum(np.sum(np.square(y - scale * x)) for x, y in iterate_pairs())
    return 10 * math.log10(signal / noise) if signal > 0 and noise > 0 else None


def _compute_ngmi(constellation: Constellation, target: NDArray, gmi_bits: float) -> float:
    """Return 1 - (H(X) - GMI) / m for labels of m bits."""
    missing_bits = _measure_entropy_bits(constellation, target) - gmi_bits
    return 1 - missing_bits / constellation.bits_per_symbol


def _measure_entropy_bits(constellation: Constellation, target: NDArray) -> float:
    """Return H(X). With shaping it is that of `target`, so its sampling error cancels in NGMI."""
    if not constellation.priors:
        return constellation.entropy_bits
    constellation = constellation.simplify_labels()
    is_separable = constellation.is_separable
    sent = (constellation.slice_levels if is_separable else constellation.decide_indices)(target)
    entropy_bits = compute_entropy_bits(np.bincount(sent.ravel()) / sent.size)
    return entropy_bits * (constellation.rails if is_separable else 1)


def _compute_llr_gmi_bits(constellation: Constellation, target: NDArray, llr: NDArray) -> float:
    """H(X) - sum over bits of E[log2(1 + exp(-+LLR))], without any rescaling of the LLRs."""
    signs, total = (2 * constellation.label_bits - 1).astype(np.float32), 0.0
    for rows in split_rows(len(target)):
        sent = signs[constellation.decide_indices(target[rows])]
        total += np.logaddexp(0, sent * llr[rows].reshape(sent.shape)).sum(dtype=np.float64)
    missing_bits = float(total) / math.log(2) * constellation.rails / target.size
    return max(0.0, _measure_entropy_bits(constellation, target) - missing_bits)


def _compute_gmi_bits(constellation: Constellation, target: NDArray, soft: NDArray) -> float:
    """H(X) - sum over bits of E[-log2 q(b | y)], for a Gaussian demapper q at its best variance.

    The expectation runs over the measured samples, so this rate is achievable whatever the
    noise looks like: a symbol pulled onto the wrong point costs what it costs a decoder.
    """
    if constellation.is_separable:
        chunks = split_rows(len(target))
        histogram = sum(_count_bins(constellation, target[rows], soft[rows]) for rows in chunks)
        return _compute_separable_gmi_bits(constellation, np.divide(histogram, target.size))
    sent, signs = constellation.decide_indices(target), 2.0 * constellation.label_bits - 1

    def sum_cross_entropy(variance: float, rows: slice, dtype: type = np.float64) -> float:
        llrs = Demapper(constellation, variance).compute_llrs(soft[rows], dtype)
        return float(np.logaddexp(0, signs[sent[rows]] * llrs).sum()) / math.log(2)

    sample = slice(None, None, len(target) // VARIANCE_SEARCH_SYMBOLS + 1)
    variance = max(compute_noise_variance(target, soft), 1e-9)
    for factors in (np.geomspace(0.5, 8, 5), np.geomspace(0.7, 1 / 0.7, 5)):
        variance = min(
            variance * factors, key=partial(sum_cross_entropy, rows=sample, dtype=np.float32)
        )
    total = sum(sum_cross_entropy(variance, rows) for rows in split_rows(len(target)))
    return max(0.0, _measure_entropy_bits(constellation, target) - total / sent.size)


def _count_bins(constellation: Constellation, target: NDArray, soft: NDArray) -> NDArray:
    """Return the histogram [sent level, bin of `soft`]. The bins cover +-2."""
    bins, sent = 2 * constellation.levels * BINS_PER_CELL, constellation.slice_levels(target)
    index = ((soft + 2) * (bins / 4)).clip(0, bins - 1).astype(np.int64)
    counts = np.bincount((sent * bins + index).ravel(), minlength=constellation.levels * bins)
    return counts.reshape(constellation.levels, bins)


def _compute_separable_gmi_bits(constellation: Constellation, joint: NDArray) -> float:
    """The GMI from the normalized histogram of `_count_bins`, which is much faster."""
    levels, bins = joint.shape
    prior = joint.sum(axis=1) if constellation.priors else np.full(levels, 1 / levels)
    used = joint.any(axis=0)
    centers = (np.flatnonzero(used) + 0.5) * 4 / bins - 2
    distance = (centers - constellation.grid_levels[:, None]) ** 2 * (levels / 2) ** 2
    distance -= distance.min(axis=0)
    ones = (encode_gray(np.arange(levels)) >> np.arange(levels.bit_length() - 1)[:, None]) & 1
    members = np.concatenate([ones, 1 - ones])  # [bit and its value, level]
    bit_joint = members @ joint[:, used]

    def compute_cross_entropy(sigma: float) -> float:
        likelihood = prior[:, None] * np.exp(-distance / (2 * sigma**2)) + 1e-300
        return -(bit_joint * np.log2(members @ likelihood / likelihood.sum(axis=0))).sum()

    coarse = min(np.geomspace(0.04, 20.48, 10), key=compute_cross_entropy)  # in level spacings
    best = min(map(compute_cross_entropy, coarse * np.geomspace(0.6, 1 / 0.6, 15)))
    return max(0.0, float(constellation.rails * (compute_entropy_bits(prior) - best)))
