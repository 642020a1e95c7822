"""Full digital back-propagation (DBP): the upper bound for a fiber nonlinearity equalizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnleq.dsp.arrays import slice_head, stack_samples
from hwnleq.dsp.carrier import estimate_phase, without_offset
from hwnleq.dsp.carrier_recovery import TRAINED_WINDOW, equalize_rotating, find_offset
from hwnleq.dsp.frontend import compensate_dispersion
from hwnleq.dsp.receiver_state import compute_spread
from hwnleq.dsp.reference_symbols import Reference
from hwnleq.link.fiber import Span, propagate
from hwnleq.link.waveform import mean_power

_CHUNK_SAMPLES = 2**18
_MIN_OVERLAP_SAMPLES = 1024
_SEARCH_SYMBOLS = 2**13
_INITIAL_PHASE_RAD = 0.1
_REFINEMENTS = 4
_MAX_PHASE_RAD = 6.0


@dataclass(frozen=True)
class Fiber:
    """Equal spans, in units of the symbol time. A conjugated record flips both signs."""

    km: float
    spans: int
    dispersion: float  # beta2 L in symbols squared
    kerr_rad: float  # the mean nonlinear phase over all spans


def back_propagate(samples: np.ndarray, fiber: Fiber) -> np.ndarray:
    """Undo the Kerr effect in two samples per symbol whose dispersion is already removed."""
    power = mean_power(samples) * samples.shape[1]
    span = Span(fiber.km / fiber.spans, fiber.dispersion / fiber.km, 1.0)
    span = replace(span, gamma_per_w_km=fiber.kerr_rad / fiber.spans / power / span.kerr_rad_per_w)
    margin = 2 * int(compute_spread(fiber.dispersion))  # zero padding for dispersed pulses
    overlap, result = 2 * margin + _MIN_OVERLAP_SAMPLES, np.empty(samples.shape, np.complex64)
    for start in range(0, len(samples), _CHUNK_SAMPLES):  # bounds the FFTs' work arrays
        first, output = max(start - overlap, 0), result[start : start + _CHUNK_SAMPLES]
        chunk = samples[first : start + _CHUNK_SAMPLES + overlap]
        field = compensate_dispersion(
            np.pad(chunk, ((margin, margin), (0, 0))), -fiber.dispersion, 2
        )
        for _ in range(fiber.spans):
            field = propagate(field, span, 2, span.steps_for(power, 1), backward=True)
        output[:] = field[margin + start - first :][: len(output)]
    return result


def fit_fiber(
    samples: np.ndarray, known: Reference, km: float, spans: int, dispersions: Sequence[float]
) -> Fiber:
    """Choose the dispersion, signs and nonlinear phase that fit the first training symbols best.

    The launch power is therefore not needed.
    """
    rows = slice_head(known.train, _SEARCH_SYMBOLS)
    samples, sent, train = samples[: 2 * rows.stop], known.symbols[rows], known.train[rows]
    offset, conjugated = find_offset(stack_samples(samples, 2), sent, train)
    sent = np.where(conjugated, sent.conj(), sent) * train[:, None]

    def compute_error(fiber: Fiber) -> float:
        inputs = stack_samples(without_offset(back_propagate(samples, fiber), offset / 2), 2)
        symbols, _ = equalize_rotating(inputs, sent, train)
        phasors = estimate_phase(symbols, sent, TRAINED_WINDOW)
        return mean_power((symbols * phasors.conj() - sent)[train])

    def minimize_near(fiber: Fiber, phases: Sequence[float]) -> tuple[float, Fiber]:
        """Fit a parabola to the errors at `phases`, and return its minimum and that fiber."""
        errors = [compute_error(replace(fiber, kerr_rad=p)) if p else linear_error for p in phases]
        curve = np.polyfit(phases, errors, 2)
        phase = -curve[1] / (2 * curve[0]) if curve[0] > 0 else phases[int(np.argmin(errors))]
        phase = float(np.clip(phase, -_MAX_PHASE_RAD, _MAX_PHASE_RAD))
        return float(np.polyval(curve, phase)), replace(fiber, kerr_rad=phase)

    fibers = [Fiber(km, spans, sign * each, 0.0) for each in dispersions for sign in (1, -1)]
    linear_error = compute_error(fibers[0])
    first = [minimize_near(fiber, (-_INITIAL_PHASE_RAD, 0, _INITIAL_PHASE_RAD)) for fiber in fibers]
    _, fiber = min(first, key=lambda pair: pair[0])
    for _ in range(_REFINEMENTS):
        if not (phase := fiber.kerr_rad):
            break
        _, fiber = minimize_near(fiber, (0, 0.9 * phase, 1.2 * phase))
        if abs(fiber.kerr_rad / phase - 1.05) < 0.15:
            break
    return fiber
