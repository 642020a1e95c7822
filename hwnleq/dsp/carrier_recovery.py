"""Equalization with carrier recovery: a trained complex filter, then phase recovery on pilots."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hwnleq.dsp.arrays import find_peak_frequency, slice_head, stack_samples
from hwnleq.dsp.carrier import compute_periodogram, estimate_phase, remove_phase, without_offset
from hwnleq.dsp.carrier_tracking import PhaseTracker, detect_moving_crosstalk
from hwnleq.dsp.mimo import fit_filter, list_lengths
from hwnleq.dsp.receiver_state import CarrierState
from hwnleq.dsp.reference_symbols import Reference
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.dsp.transmitter_model import TransmitterModel
from hwnleq.link.waveform import mean_power, phasor
from hwnleq.signals.chunks import split_rows

TRAINED_WINDOW = 65
_START_SYMBOLS = 2**13
_START_TAPS = 21
_SELECTION_SYMBOLS = 2**14
_MIN_SYMBOL_OFFSET = 2e-4  # cycles per symbol; below this, cycle slips can mimic an offset
_WINDOWS = (17, 25, 33, 49, 65, 97, 129, 257, 513, 1025, 4097)
# A window shorter than this also tracks part of the nonlinear phase of a fiber. That helps the
# linear receiver less than it degrades the equalizer, so its error is weighted with a penalty.
_PENALIZED_WINDOW = 33
_SHORT_WINDOW_PENALTY = 1.15
_WINDOW_TOLERANCE = 1.01


def recover_carrier(
    samples: np.ndarray, sps: int, known: Reference, settings: ReceiverSettings
) -> tuple[np.ndarray, CarrierState]:
    """The input of the widely linear filter, free of the carrier: [symbols, columns]."""
    offset, conjugated = find_offset(stack_samples(samples, sps), known.symbols, known.train)
    if sps == 1 and abs(offset) < _MIN_SYMBOL_OFFSET:
        offset = 0.0
    sent = known.symbols
    if conjugated.any():
        sent = np.conjugate(sent, out=sent.copy(), where=conjugated)
    inputs = stack_samples(without_offset(samples, offset / sps), sps)
    flipped = tuple(conjugated.tolist())
    tracker = PhaseTracker(known.constellation, settings.pilot_spacing, conjugated=flipped)
    if known.rails == 2:
        tracker = replace(tracker, transmitter=_find_transmitter(inputs, sent, known.train))

    expected, lengths = tracker.add_impairments(sent), list_lengths(settings.max_taps)
    symbols, taps = equalize_rotating(inputs, expected, known.train, known.validation, lengths)
    moving = detect_moving_crosstalk(symbols, expected, known)
    if moving:
        start = known.train & (np.cumsum(known.train) <= _START_SYMBOLS)
        symbols, taps = equalize_rotating(inputs, expected, start)
        ideal = replace(tracker, transmitter=None)
        symbols = ideal.unmix_channels(symbols, sent * known.pilots[:, None])
    del inputs, expected

    windows = _WINDOWS if settings.phase_window == "auto" else (settings.phase_window,)
    phasors, window, joint = _select_phase_tracker(symbols, sent, known, tracker, windows, sps == 1)
    carrier = CarrierState(
        offset, flipped, window, joint, len(taps), settings.pilot_spacing, moving
    )
    if tracker.transmitter and joint and not moving:
        # Bypass the complex filter: only a widely linear one can invert the transmitter.
        symbols = stack_samples(without_offset(samples, offset / sps), sps)
    elif not moving:
        carrier = replace(carrier, filter_weights=np.stack([taps.real, taps.imag], -1).tolist())
    symbols *= np.conjugate(phasors, out=phasors)
    return symbols, carrier


def find_offset(
    inputs: np.ndarray, sent: np.ndarray, train: np.ndarray
) -> tuple[float, np.ndarray]:
    """The frequency offset in cycles per symbol, and which sent channels arrive conjugated."""
    rows = slice(first := int(np.argmax(train)), first + _SELECTION_SYMBOLS)
    inputs, sent = inputs[rows], sent[rows] * train[rows, None]
    references = [(column.conj(), column) for column in sent.T[..., None]]
    spectra = np.array([[compute_periodogram(inputs * x) for x in pair] for pair in references])
    conjugated = spectra[:, 1].max(axis=1) > 1.5 * spectra[:, 0].max(axis=1)
    power = spectra[np.arange(len(spectra)), conjugated.astype(int)].sum(axis=0)
    return find_peak_frequency(power), conjugated


def equalize_rotating(
    inputs: np.ndarray,
    sent: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray | None = None,
    lengths: Sequence[int] = (_START_TAPS,),
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the filter to the sent symbols rotated by the carrier phase, and apply it.

    Phase and filter are estimated alternately. Returns the rotating symbols and the taps.
    """
    fit_mask = train if validation is None else train | validation
    # `rows` includes the whole filter window of the last fitted row.
    rows = slice(0, slice_head(fit_mask).stop + max(lengths) // 2)
    start = slice_head(train, _START_SYMBOLS)
    reference = sent[rows] * fit_mask[rows, None]
    phasors = _estimate_initial_phase(inputs[start], reference[start])
    with _remove_leak(inputs[start], reference[start] * phasors, phasors, train[start]) as pair:
        rough = fit_filter(*pair, train[start], None, [_START_TAPS])

    phasors = estimate_phase(rough(inputs[rows]), reference, TRAINED_WINDOW)
    # The filter absorbs a constant difference, so that the channels can share one estimate.
    phasors *= phasor(-np.angle((phasors[:, 0].conj() * train[rows]) @ phasors))
    held_out = None if validation is None else validation[rows]
    reference *= phasors
    phasors = phasors[:, :1].copy()
    with _remove_leak(inputs[rows], reference, phasors, train[rows]) as pair:
        final = fit_filter(*pair, train[rows], held_out, lengths)
    del pair, reference, phasors
    return final(inputs), final.taps


def _select_phase_tracker(
    symbols: np.ndarray,
    sent: np.ndarray,
    known: Reference,
    tracker: PhaseTracker,
    windows: Sequence[int],
    may_slip: bool,
) -> tuple[np.ndarray, int, bool]:
    """Return the phasors, window and `joint` of the longest window with a near-minimal error."""
    pilots = sent * known.pilots[:, None]

    def compute_error(phasors: np.ndarray, rows: slice) -> float:
        difference = tracker.remove_impairments(remove_phase(symbols[rows], phasors))
        difference -= sent[rows]
        return mean_power(difference[known.fit_mask[rows]])

    # Training rows extend a validation part that is too short to distinguish long windows.
    last = slice_head(known.validation, _SELECTION_SYMBOLS).stop
    rows = slice(max(last - _SELECTION_SYMBOLS, int(np.argmax(known.fit_mask))), last)
    errors = {
        (joint, window): (_SHORT_WINDOW_PENALTY if window < _PENALIZED_WINDOW else 1)
        * compute_error(tracker.track_phase(symbols[rows], pilots[rows], window, joint), rows)
        for joint in (True, False)[: sent.shape[1]]
        for window in windows
    }
    bound = min(errors.values()) * _WINDOW_TOLERANCE
    joint, window = max(choice for choice in errors if errors[choice] <= bound)
    phasors = tracker.track_phase(symbols, pilots, window, joint)
    if may_slip:
        steps, all_rows = tracker.estimate_quadrants(symbols, pilots), slice(None)
        if compute_error(steps, all_rows) <= compute_error(phasors, all_rows) * _WINDOW_TOLERANCE:
            return steps, 0, False
    return phasors, window, joint


@contextmanager
def _remove_leak(
    inputs: np.ndarray, target: np.ndarray, phasors: np.ndarray, train: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Subtract a leaked carrier during a fit, or the filter would get a notch at its frequency.

    To save a copy, both arrays are modified in place, and `inputs` is restored afterwards.
    """

    def subtract_leak(array: np.ndarray, leak: np.ndarray) -> None:
        for rows in split_rows(len(array)):
            array[rows] -= phasors[rows, :1] * leak

    weights = phasors[:, 0].conj() * train / np.float32(np.count_nonzero(train))
    input_leak, target_leak = weights @ inputs, weights @ target
    del weights
    subtract_leak(inputs, input_leak)
    subtract_leak(target, target_leak)
    yield inputs, target
    subtract_leak(inputs, -input_leak)


def _estimate_initial_phase(inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """For each sent channel, the phase of the input in which it is strongest."""
    whole = len(inputs) // TRAINED_WINDOW * TRAINED_WINDOW
    products = inputs[:whole, :, None] * reference[:whole, None].conj()
    sums = products.reshape(-1, TRAINED_WINDOW, *products.shape[1:]).sum(axis=1)
    strongest = np.square(np.abs(sums)).sum(axis=0).argmax(axis=0)
    return estimate_phase(inputs[:, strongest], reference, 2 * TRAINED_WINDOW)


def _find_transmitter(
    inputs: np.ndarray, sent: np.ndarray, train: np.ndarray
) -> TransmitterModel | None:
    """Fit transmitter and filter alternately. Return None if the impairments are insignificant."""
    rows = slice_head(train, _START_SYMBOLS)
    inputs, train = inputs[rows], train[rows]
    expected = sent = sent[rows] * train[:, None]
    for _ in range(4):
        symbols, _ = equalize_rotating(inputs, expected, train)
        phasors = estimate_phase(symbols, expected * train[:, None], TRAINED_WINDOW)
        transmitter = TransmitterModel.fit(sent, symbols * phasors.conj(), train)
        if not transmitter.is_significant:
            return None
        expected = transmitter.apply_distortion(sent)
    return transmitter
