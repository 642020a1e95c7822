"""Polarization multiplexing that is emulated with a delay line: both channels carry the same data.

Each sent channel must lock on its own copy. A filter that reached both copies would average their
noise, which is a gain that no link has.
"""

from contextlib import suppress

import numpy as np
from scipy import fft

from hwnleq.dsp.align import Alignment, align_rails, wrap_lag
from hwnleq.dsp.arrays import intersect_rows, stack_samples
from hwnleq.dsp.lock_error import LockError
from hwnleq.errors import InputError
from hwnleq.signals.split import SPLIT_QUANTILES

_CHECKED_ROWS = 4096
_COPY_CORRELATION = 0.75
_SIGNATURE_BLOCK = 64  # rows; the carrier phase is constant within one
_MIN_COPY_POWER = 0.05  # of the first copy; less is an echo or residual crosstalk
_MIN_SINGLE_CHANNEL_DELAY = 4  # symbols; less is differential group delay


def align_channels(samples: np.ndarray, sps: int, pattern: np.ndarray, rails: int) -> Alignment:
    """`align_rails`, but two sent channels with the same data are aligned with different copies."""
    alignment = align_rails(stack_samples(samples, sps), pattern, rails)
    if pattern.shape[1] != 2 * rails or not _channels_coincide(pattern, alignment, rails):
        return alignment
    first_pattern, second_pattern = np.hsplit(pattern, 2)
    first = align_rails(stack_samples(samples, sps), first_pattern, rails)
    if second := _align_orthogonal(samples, sps, first_pattern, first, second_pattern):
        starts, skews = np.r_[first.starts, second.starts], np.r_[first.skews, second.skews]
        rows = intersect_rows(first.rows, second.rows)
        alignment = Alignment(starts, skews, rows, first.coherent and second.coherent)
        if not _channels_coincide(pattern, alignment, rails):
            return alignment
    raise InputError(
        "Sent channels 0 and 1 hold the same symbols, and the record has no second, delayed copy "
        "of them: it is one channel given twice. Select one channel with `rx_key` and `tx_key`."
    )


def find_copy_delay(
    samples: np.ndarray, sps: int, pattern: np.ndarray, alignment: Alignment, max_delay: int
) -> int | None:
    """The shortest delay up to `max_delay` at which the record holds a sent rail again.

    The copy is another sent rail, in any polarity, or the other polarization of a record for which
    only one sent channel is given.
    """
    probe = _read_aligned_probe(pattern, alignment)
    size = len(probe) + max_delay
    spectra = fft.rfft(probe.T, size)
    sums = fft.irfft(spectra[:, None] * spectra.conj(), size)[..., 1 : max_delay + 1]
    is_copy = np.abs(sums).max(axis=(0, 1)) > _COPY_CORRELATION * np.sum(probe**2) / probe.shape[1]
    if is_copy.any():
        return 1 + int(np.argmax(is_copy))
    if len(alignment.starts) > 1 or samples.shape[1] != 2:
        return None
    copy = _align_orthogonal(samples, sps, pattern, alignment, pattern)
    delay = abs(int(wrap_lag(copy.starts - alignment.starts, len(pattern))[0])) if copy else 0
    return delay if _MIN_SINGLE_CHANNEL_DELAY <= delay <= max_delay else None


def _get_probe_rows(alignment: Alignment) -> range:
    """Rows in the middle of the training part, where the alignment is most likely to hold."""
    rows = range(alignment.rows.start, alignment.rows.stop)
    return rows[max(int(SPLIT_QUANTILES[0] * len(rows)) - _CHECKED_ROWS, 0) // 2 :][:_CHECKED_ROWS]


def _read_aligned_probe(pattern: np.ndarray, alignment: Alignment) -> np.ndarray:
    indices = np.array(_get_probe_rows(alignment))[:, None] + alignment.rail_lags
    probe = np.take_along_axis(pattern, indices % len(pattern), axis=0)
    return probe - probe.mean(axis=0)


def _channels_coincide(pattern: np.ndarray, alignment: Alignment, rails: int) -> bool:
    """Whether a rail of each channel is aligned with the same symbols at the same time."""
    probe = _read_aligned_probe(pattern, alignment)
    probe = probe / (np.linalg.norm(probe, axis=0) + 1e-30)
    return bool(np.abs(probe[:, :rails].T @ probe[:, rails:]).max() > _COPY_CORRELATION)


def _align_orthogonal(
    samples: np.ndarray, sps: int, pattern: np.ndarray, first: Alignment, searched: np.ndarray
) -> Alignment | None:
    """Find `searched` in the polarization that is orthogonal to that of the aligned `pattern`."""
    sent = _read_aligned_probe(pattern, first)
    received = samples[_get_probe_rows(first).start * sps :][: len(sent) * sps]
    products = received.reshape(len(sent), sps, 1, -1) * sent[:, None, :, None]
    # Spectral lines of the products are the copy's Jones vector, at any carrier frequency.
    whole = len(sent) // _SIGNATURE_BLOCK * _SIGNATURE_BLOCK
    lines = fft.fft(products[:whole].reshape(-1, _SIGNATURE_BLOCK, *products.shape[1:]), axis=1)
    strongest = np.argmax(np.square(np.abs(lines)).sum(axis=(0, 2, 3, 4)))
    vectors = lines[:, strongest].reshape(-1, samples.shape[1])
    covariance = vectors.conj().T @ vectors
    weights = np.linalg.eigh(covariance if np.iscomplexobj(samples) else covariance.real)[1]
    weights = weights[:, -2:].astype(samples.dtype)
    orthogonal_power, aligned_power = np.square(np.abs(received @ weights)).mean(axis=0)
    if orthogonal_power > _MIN_COPY_POWER * aligned_power:
        orthogonal = stack_samples(samples @ weights[:, :1], sps)
        with suppress(LockError):
            return align_rails(orthogonal, searched, searched.shape[1])
    return None
