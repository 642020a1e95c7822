"""Another capture as test data for a stored run: the symbols that no fit and no training saw."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial.distance import pdist

from hwnleq.dsp import replay
from hwnleq.dsp.adc_samples import fit_sample_filter
from hwnleq.dsp.arrays import intersect_rows, trim_rows
from hwnleq.dsp.lock_detector import find_signal_rows
from hwnleq.dsp.receive import receive, validate_signal
from hwnleq.dsp.receiver_state import Received
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.dsp.replay_samples import replay_samples
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.errors import InputError
from hwnleq.link.waveform import mean_power
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import to_rails
from hwnleq.signals.metrics import compute_noise_variance, measure_quality
from hwnleq.signals.patterns import find_first_occurrences
from hwnleq.signals.settings import CaptureSettings
from hwnleq.signals.split import MIN_DISTINCT_SYMBOLS, Split
from hwnleq.threads import use_one_blas_thread

_MAX_POINT_ERROR = 0.1  # rms, in minimum distances
_MAX_POWER_RATIO = 1.3  # between two random patterns of one constellation
_WAVEFORM_STEPS = 64  # coarse enough that rounding errors do not hide a repeated waveform
_ERROR_POWER_TOLERANCE = 0.01  # beyond two standard deviations of its estimate
_MIN_ROWS = MIN_DISTINCT_SYMBOLS[2]


@use_one_blas_thread()
def receive_held_out(
    run: Received,
    capture: Capture,
    capture_settings: CaptureSettings | None,
    receiver_settings: ReceiverSettings | None,
    guard_symbols: int,
) -> Received:
    """Return the model's inputs and the baselines for `capture`, with the rows to score as test.

    The run's receiver is kept if one trained on `capture` is no better, or if it is in hardware.
    The whole record is then test data; otherwise only the part that trained no receiver is.
    """
    if capture.tx is None:
        raise InputError("The capture has no sent symbols. Give them with `tx` or `tx_key`.")
    replay.adapt_front_end(run.receiver, capture, validate_signal(capture.rx, "received samples"))
    capture = replace(capture, tx=_convert_to_run_scale(run, capture.tx))
    assert capture.tx is not None
    sent = replay.read_sent_pattern(run.receiver, capture.tx)
    sent = replace(sent, is_seen=_find_seen_symbols(run, sent.pattern, guard_symbols))
    notes = []
    if sent.is_seen is not None:
        notes.append(
            f"{sent.is_seen.any(axis=1).mean():.0%} of the sent symbols repeat the run's training "
            "or validation data, and are not scored."
        )
    kept = _run_stored_receiver(run, capture, sent, guard_symbols)
    try:
        fresh = receive(
            capture, capture_settings, receiver_settings, guard_symbols=guard_symbols, sent=sent
        )
    except InputError as error:
        if kept is None or not (run.samples is not None or _is_as_accurate(kept, run)):
            raise
        note = f"Only the run's linear receiver is a baseline; no other was trained. {error}"
        return replace(kept, notes=(*capture.notes, *notes, *kept.notes, note))
    scale = np.float32(fresh.receiver.tx_scale)  # from a waveform's own peak to the run's
    fresh = replace(fresh, symbols=fresh.symbols * scale, target=fresh.target * scale)
    if kept and (is_best := _is_as_accurate(kept, fresh)) | (run.samples is not None):
        baselines = fresh.baselines | (kept.baselines if is_best else {})
        trained = "other baselines" if is_best else "baselines"
        note = (
            f"The run's receiver is used unchanged, and {len(kept.split.test):,} symbols are "
            f"scored. The {trained} were trained on this capture, and tested on "
            f"{len(fresh.split.test):,}."
        )
        notes = [*capture.notes, *notes, *kept.notes, note]
        return replace(kept, baselines=baselines, notes=tuple(notes))
    notes.append(
        f"The linear receiver was trained anew on this capture, and {len(fresh.split.test):,} "
        "other symbols are scored."
    )
    return replace(fresh, receiver=run.receiver, notes=(*fresh.notes, *notes))


def _convert_to_run_scale(run: Received, tx: np.ndarray) -> np.ndarray:
    """Return `tx` on the scale of the run's sent symbols, or refuse another constellation."""
    tx, constellation = validate_signal(tx, "sent symbols"), run.constellation
    if constellation is None or to_rails(tx[:1]).shape[1] != run.target.shape[1]:
        return tx  # `read_sent_pattern` refuses other channels
    rails = to_rails(tx)
    standardized = (rails - rails.mean(axis=0)) / np.maximum(rails.std(axis=0), 1e-30)
    rescaled = standardized * run.target.std(axis=0) + run.target.mean(axis=0)
    max_error = (_MAX_POINT_ERROR * pdist(constellation.grid_points).min()) ** 2
    for grid in (constellation.from_tx_scale(tx), rescaled):
        candidate = constellation.to_tx_scale(grid)
        ratio = mean_power(grid) / mean_power(run.target)
        is_on_grid = mean_power(constellation.from_tx(candidate) - grid) < max_error
        if is_on_grid and max(ratio, 1 / ratio) < _MAX_POWER_RATIO:
            return candidate
    raise InputError(
        f"The sent symbols are not the {constellation.name} that the run was trained on. Check "
        "`tx` and `tx_key`, or train a run on this capture."
    )


def _find_seen_symbols(run: Received, pattern: np.ndarray, guard_symbols: int) -> np.ndarray | None:
    """Return the mask of the values of `pattern` near a copy of the run's training data."""
    both = np.vstack([run.target, pattern])
    origins = find_first_occurrences(both if run.constellation else np.rint(both * _WAVEFORM_STEPS))
    if origins is None:
        return None
    is_trained = np.zeros(len(both), bool)
    for index in (run.split.train, run.split.validation):
        is_trained[origins[index]] = True
    is_seen = is_trained[origins[len(run.target) :]]
    if not is_seen.any():
        return None
    return np.asarray(maximum_filter1d(is_seen, 2 * guard_symbols + 1, axis=0, mode="wrap"))


def _run_stored_receiver(
    run: Received, capture: Capture, sent: SentPattern, guard_symbols: int
) -> Received | None:
    """Apply the run's receiver with no fit to `sent`. Return None if its output does not match."""
    codes, notes, sample_format = None, [], run.receiver.sample_format
    if sample_format:
        record = replay_samples(run, capture, require_lock=True)
        codes, notes = record.codes, record.notes
        rails = fit_sample_filter(run, [sample_format.filter_symbols])(codes.astype(np.float32))
    elif run.receiver.carrier:
        return None
    else:
        rails = None
        with suppress(InputError):
            rails = replay.run_stored_receiver(run, capture)
    is_scored, target = np.zeros(0, bool), sent.pattern
    if rails is not None and (alignment := replay.find_alignment(rails, sent)):
        target = alignment.build_target(sent.pattern, len(rails))
        is_scored = np.zeros(len(rails), bool)
        rows = intersect_rows(alignment.rows, find_signal_rows(rails))
        is_scored[trim_rows(rows, max(guard_symbols, run.receiver.front.edge_symbols))] = True
        if sent.is_seen is not None:
            is_scored &= ~alignment.build_target(sent.is_seen, len(rails)).any(axis=1)
        if run.constellation:
            is_scored &= ~run.constellation.find_pilots(target)
    if rails is None or len(test := np.flatnonzero(is_scored)) < _MIN_ROWS:
        if sample_format:
            raise InputError(
                f"Fewer than {_MIN_ROWS} symbols can be scored, without the guard gaps and the "
                "run's training data. Record more symbols, or send another pattern."
            )
        return None
    index = run.split.validation
    variance = compute_noise_variance(run.target[index], run.symbols[index])
    linear = measure_quality(
        run.constellation, target[test], soft=rails[test], noise_variance=variance, rails=run.rails
    )
    kept = replace(run, symbols=rails, target=target, split=Split(test[:0], test[:0], test))
    return replace(kept, samples=codes, baselines={"linear": linear}, notes=tuple(notes))


def _is_as_accurate(kept: Received, reference: Received) -> bool:
    """Whether the error power on the test rows of `kept` is no higher than that of `reference`."""
    errors = [x.symbols[x.split.test] - x.target[x.split.test] for x in (kept, reference)]
    tolerance = _ERROR_POWER_TOLERANCE + 2 * (2 / min(each.size for each in errors)) ** 0.5
    return mean_power(errors[0]) <= (1 + tolerance) * mean_power(errors[1])
