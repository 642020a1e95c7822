"""From prepared samples and the sent pattern to aligned, linearly equalized symbols."""

from dataclasses import dataclass, replace

import numpy as np

from hwnleq.dsp.align import Alignment
from hwnleq.dsp.arrays import as_complex, as_rails, group_indices, stack_samples
from hwnleq.dsp.carrier_recovery import recover_carrier
from hwnleq.dsp.carrier_tracking import detect_moving_crosstalk, has_slipped
from hwnleq.dsp.delay_line import find_copy_delay
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.mimo import Filter, fit_filter, list_lengths
from hwnleq.dsp.receiver_state import CarrierState, FrontEnd, TrackerConfig
from hwnleq.dsp.reference_symbols import Reference, SentPattern
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.dsp.synchronize import Synchronized
from hwnleq.errors import InputError
from hwnleq.link.waveform import mean_power
from hwnleq.signals.split import Split, split_unseen

_MIN_RAW_COPY_DELAY = 5  # symbols
_TAPS_PER_COPY_DELAY = 1.5  # a centered filter then spans three quarters of the delay
_DRIFT_BLOCK = 512
_MAX_DRIFT_BLOCKS = 256
_MAX_TRACKED_DRIFT_RAD = 0.1  # rms
_MIN_DRIFT_FRACTION = 0.03  # of the error; a smaller one is below the noise of a phase estimate


@dataclass(frozen=True, eq=False)
class Equalized:
    """Arrays cover all rows of the record. `split` counts from the start of `alignment.rows`."""

    front: FrontEnd
    samples: np.ndarray  # the output of the front end
    settings: ReceiverSettings  # with `max_taps` as limited by `limit_filter_length`
    alignment: Alignment
    split: Split
    known: Reference
    target: np.ndarray
    inputs: np.ndarray  # the rails that enter `filter`
    filter: Filter
    symbols: np.ndarray
    carrier: CarrierState | None
    tracking: TrackerConfig | None = None  # set by `add_tracking`, which also updates `symbols`


def equalize(record: Synchronized, settings: ReceiverSettings) -> Equalized:
    """Split and equalize. By default, carrier recovery runs only if the carrier drifts."""
    samples, sps, alignment = record.samples, record.front.sps, record.alignment
    target = alignment.build_target(record.sent.pattern, len(samples) // sps)
    mode = settings.carrier_recovery if np.iscomplexobj(samples) else "never"
    constellation, gaps = record.sent.constellation, alignment.build_gap_mask(len(target))
    sent_pilots = np.zeros(len(target), bool)
    if constellation:
        sent_pilots[alignment.rows] = constellation.find_pilots(target[alignment.rows])
    if (is_seen := record.sent.is_seen) is not None:
        is_seen = alignment.build_target(is_seen, len(target))[alignment.rows].any(axis=1)

    def fit_receiver(with_carrier: bool) -> Equalized:
        pilots = _build_pilot_mask(alignment, len(target), settings.pilot_spacing) & with_carrier
        pilots |= sent_pilots & ~gaps
        excluded, rows = pilots | gaps, alignment.rows
        split = split_unseen(target[rows], record.guard_symbols, excluded[rows], is_seen)
        known = _build_reference(target, alignment, split, pilots, record.sent)
        fit = fit_linear(samples, sps, known, settings, with_carrier)
        if with_carrier and sps == 1 and alignment.skews.any():
            # An I/Q skew of the receiver must be removed before the carrier phase is.
            deskewed = as_complex(fit_linear(samples, 1, known, settings, False)[2])
            aligned = replace(known, skews=0 * known.skews)
            inputs, fitted, symbols, carrier = fit_linear(deskewed, 1, aligned, settings, True)
            # Its complex filter does not apply to the record's own samples.
            other = inputs, fitted, symbols, carrier and replace(carrier, filter_weights=[])
            fit = min(fit, other, key=lambda each: known.compute_validation_error(each[2]))
        return Equalized(record.front, samples, settings, alignment, split, known, target, *fit)

    result = fit_receiver(mode == "always" or (mode == "auto" and not alignment.coherent))
    if mode == "auto" and result.carrier is None and detect_carrier_drift(result):
        del result
        result = fit_receiver(with_carrier=True)
    _require_lock(result)
    return result


def fit_linear(
    samples: np.ndarray, sps: int, known: Reference, settings: ReceiverSettings, with_carrier: bool
) -> tuple[np.ndarray, Filter, np.ndarray, CarrierState | None]:
    """The widely linear filter with its inputs and outputs, after carrier recovery if asked."""
    if with_carrier:
        recovered, carrier = recover_carrier(samples, sps, known, settings)
    else:
        recovered, carrier = stack_samples(samples, sps), None
    inputs = as_rails(recovered)
    lengths = list_lengths(settings.max_taps)
    fitted = fit_filter(inputs, known.target, known.train, known.validation, lengths, known.skews)
    return inputs, fitted, fitted(inputs), carrier


def detect_carrier_drift(result: Equalized) -> bool:
    """Return whether phase or polarization drifts significantly, or a cycle slips.

    Beyond the training and validation symbols, only the pilot positions are read.
    """
    known = result.known
    rows = group_indices(known.fit_mask, _DRIFT_BLOCK)
    rows = rows[:: len(rows) // _MAX_DRIFT_BLOCKS + 1].copy()
    sent = known.symbols[rows]
    if known.rails == 2:
        symbols = as_complex(result.symbols)
        pilots = _build_pilot_mask(result.alignment, len(symbols), result.settings.pilot_spacing)
        if has_slipped(symbols, as_complex(result.target), pilots, known.constellation):
            return True
        if detect_moving_crosstalk(symbols, known.symbols, known):
            return True
        symbols = symbols[rows]
        error = min(1.0, mean_power(symbols - sent) / mean_power(sent))
    else:  # the filter's real output has lost the phase, but its strongest input has not
        inputs = as_complex(result.inputs)[rows]
        symbols = inputs[..., np.abs(np.einsum("bki,bkc->ic", inputs, sent)).argmax(axis=0)]
        error = 0.2
    sums = np.einsum("bkc,bkc->bc", symbols, sent.conj())
    drift = np.mean(np.angle(sums * sums.sum(axis=0).conj()) ** 2)
    if known.constellation and result.alignment.skews.any() and drift < _MAX_TRACKED_DRIFT_RAD**2:
        return False  # `add_tracking` follows this across the skew, and needs no pilots
    return bool(drift > _MIN_DRIFT_FRACTION * error + 1e-6)


def _build_pilot_mask(alignment: Alignment, row_count: int, spacing: int) -> np.ndarray:
    pilots = np.zeros(row_count, bool)
    pilots[alignment.rows][::spacing] = True
    return pilots & ~alignment.build_gap_mask(row_count)


def _build_reference(
    target: np.ndarray, alignment: Alignment, split: Split, pilots: np.ndarray, sent: SentPattern
) -> Reference:
    train, validation = np.zeros((2, len(target)), bool)
    train[alignment.rows][split.train] = True
    validation[alignment.rows][split.validation] = True
    for mask in (train, validation):  # pilots inside a part are fitted too
        mask |= pilots & np.roll(mask, 1) & np.roll(mask, -1)
    target, skews = target * (train | validation | pilots)[:, None], alignment.skews
    return Reference(target, train, validation, pilots, skews, sent.rails, sent.constellation)


def _require_lock(result: Equalized) -> None:
    rows = result.known.validation
    sent = result.known.target[rows]
    error = np.mean((result.symbols[rows] - sent) ** 2, axis=0)
    if (error < np.var(sent, axis=0)).all():
        return
    block, fix = "the linear filter", "For a long echo, raise receiver.max_taps."
    if result.carrier:
        block, fix = "carrier recovery", "For a wide laser line, lower receiver.pilot_spacing."
    advice = (
        "the record correlates with the sent symbols, but the SNR after equalization is below "
        f"0 dB. Check the rates, the mapping of the sent symbols and the signal level. {fix}"
    )
    raise LockError(block, advice, as_complex(result.symbols[rows], result.known.rails))


def limit_filter_length(record: Synchronized, settings: ReceiverSettings) -> ReceiverSettings:
    """Lower `max_taps` so that no filter reaches a delayed copy of the data."""
    sent, sps = record.sent, record.front.sps
    delay = sent.constellation and find_copy_delay(
        record.samples, sps, sent.pattern, record.alignment, settings.max_taps
    )
    if not delay:
        return settings
    if sps == 2 and delay < _MIN_RAW_COPY_DELAY:
        raise InputError(
            f"The record holds a copy of sent data after only {delay} symbol(s), so the pulses of "
            "the two overlap and no linear filter gives the figures of independent data. Use a "
            f"delay of at least {_MIN_RAW_COPY_DELAY} symbols, or independent data on every rail."
        )
    max_taps = min(settings.max_taps, int(_TAPS_PER_COPY_DELAY * delay))
    return settings.model_copy(update={"max_taps": max_taps})
