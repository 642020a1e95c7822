"""Training the linear receiver on a new record: on its sent symbols, or on its own decisions."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from hwnleq.dsp.arrays import as_rails, trim_rows
from hwnleq.dsp.blind_receiver import MIN_CMA_SYMBOLS, recover_blind
from hwnleq.dsp.channel_tracking import add_tracking
from hwnleq.dsp.clock_offset import equalize_synchronized
from hwnleq.dsp.equalize import Equalized, limit_filter_length
from hwnleq.dsp.lock_detector import RUN_TOLERANCE, LockDetector, find_signal_rows
from hwnleq.dsp.mimo import fit_filter
from hwnleq.dsp.receiver_state import FrontEnd, Receiver
from hwnleq.dsp.reestimate import fit_static_correction
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.dsp.synchronize import Synchronizer
from hwnleq.errors import InputError

_GUARD_SYMBOLS = 128
# CMA converges on a part of the record within which the clock and the polarization hardly move.
_ACQUISITION_SYMBOLS = (2**14, MIN_CMA_SYMBOLS)
_GROWTH_FACTOR = 4
_STATIC_PHASE_WINDOW = 4097
# CMA has local minima with a decision error that a merely noisy record could also have.
_MAX_BLIND_ERROR = 0.5


def retrain_receiver(
    receiver: Receiver, samples: np.ndarray, front: FrontEnd, sent: SentPattern
) -> Equalized:
    """Run the receiver of `hwnleq.dsp.receive` with the run's carrier recovery settings."""
    settings = ReceiverSettings()
    if carrier := receiver.carrier:
        settings = ReceiverSettings(
            carrier_recovery="always",
            phase_window=carrier.window or "auto",
            pilot_spacing=carrier.pilot_spacing or settings.pilot_spacing,
        )
    guard_symbols = max(_GUARD_SYMBOLS, front.edge_symbols)
    synchronizer = Synchronizer(sent, guard_symbols, lambda _: (front, samples, None))
    record = synchronizer.synchronize_record(samples, repair=False)
    result = equalize_synchronized(record, limit_filter_length(record, settings))
    del record
    result = replace(result, samples=samples)  # frees a resampled copy
    return add_tracking(result)


def retrain_blind(
    receiver: Receiver, samples: np.ndarray, front: FrontEnd, detector: LockDetector
) -> np.ndarray:
    """Return locked rails, up to a delay, a quadrant and the channel order, or raise LockError.

    The decisions after CMA replace the sent symbols, so the record gets the clock recovery, the
    filters and the phase tracking that it would get in a run.
    """
    symbol_count = len(samples) // front.sps
    long, short = _ACQUISITION_SYMBOLS
    counts = [n for n in (long, symbol_count, short) if 2 * n <= symbol_count or n == symbol_count]

    def train_on_decisions(rails: np.ndarray, sample_count: int) -> np.ndarray:
        sent = SentPattern(centroids.decide_sent(rails), receiver.rails, centroids.constellation)
        return retrain_receiver(receiver, samples[:sample_count], front, sent).symbols

    centroids, locked, failures = detector.centroids, [], []
    for count in counts:
        try:
            rails = _acquire_lock(receiver, samples[: count * front.sps], detector)
            # A clock offset is accurate only for a few times the length that has decisions.
            sample_count = len(rails) * front.sps
            while sample_count + front.sps <= len(samples):
                sample_count *= _GROWTH_FACTOR
                rails = train_on_decisions(rails, sample_count)
            with suppress(InputError):  # a short repeating pattern cannot be split
                rails = train_on_decisions(rails, len(samples))
            rows = trim_rows(find_signal_rows(rails), front.edge_symbols)
            detector.require_lock(rails, rows, _MAX_BLIND_ERROR)
        except InputError as failure:
            failures.append((count != symbol_count, failure))
            continue
        locked.append((detector.measure_error(rails[rows]), rails))
        if locked[-1][0] <= RUN_TOLERANCE * detector.run_error:
            break
    if not locked:
        raise min(failures, key=lambda pair: pair[0])[1]  # that of the whole record
    return min(locked, key=lambda pair: pair[0])[1]


def _acquire_lock(receiver: Receiver, samples: np.ndarray, detector: LockDetector) -> np.ndarray:
    carrier, constellation = receiver.carrier, detector.centroids.constellation
    window = carrier.window if carrier and carrier.window else _STATIC_PHASE_WINDOW
    sps, channels = receiver.front.sps, receiver.channels
    samples = samples.conj() if carrier and all(carrier.conjugated) else samples
    inputs = as_rails(recover_blind(samples, sps, constellation, channels, window)[0])
    rails = inputs if receiver.rails == 2 else inputs[:, ::2]
    correction = fit_static_correction(rails, detector)  # from the grid to the run's centroids
    decided = detector.centroids.decide_sent(correction(rails) if correction else rails)
    all_rows = np.ones(len(inputs), bool)
    return fit_filter(inputs, decided, all_rows, None, [len(receiver.taps)])(inputs)
