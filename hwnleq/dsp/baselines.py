"""The classical baseline receivers. Each returns rails for every row of the record."""

from dataclasses import replace
from functools import partial

import numpy as np

from hwnleq.dsp.adaptive import LMS_STEPS, dd_lms, get_lms_tap_count
from hwnleq.dsp.arrays import as_complex, slice_head
from hwnleq.dsp.backprop import Fiber, back_propagate, fit_fiber
from hwnleq.dsp.channel_tracking import add_tracking
from hwnleq.dsp.equalize import Equalized, fit_linear
from hwnleq.dsp.fiber_estimation import ASSUMED_ROLLOFF, MAX_DISPERSION, estimate_fiber
from hwnleq.dsp.mimo import Filter, fit_filter
from hwnleq.dsp.reference_symbols import Reference
from hwnleq.link.waveform import shape_pulses

_MIN_DISPERSION_RATIO = 0.05  # to standard fiber; less is the residue of a compensation


def apply_minimum_distance(result: Equalized) -> np.ndarray:
    """Each rail from one received channel, with a gain, a phase and an offset but no memory."""
    input_rails = 2 if np.iscomplexobj(result.samples) else 1
    if result.inputs.shape[1] > result.samples.shape[1] * input_rails:
        return result.symbols.copy()  # here the widely linear filter is the matched filter too
    known, fits, errors = result.known, [], []
    for channel in np.hsplit(result.inputs, result.inputs.shape[1] // input_rails):
        fitted = fit_filter(channel, known.target, known.train, None, [1], result.filter.skews)
        fits.append(fitted)
        error = fitted(channel)[known.validation] - known.target[known.validation]
        errors.append(np.var(error, axis=0))
    # One filter for all rails, whose taps are 0 for every channel but the best.
    is_best = np.argmin(errors, axis=0) == np.arange(len(fits))[:, None]
    taps = np.hstack([fit.taps * mask for fit, mask in zip(fits, is_best, strict=True)])
    bias = np.sum([fit.bias for fit in fits] * is_best, axis=0)
    return Filter(taps, bias, result.filter.skews)(result.inputs)


def apply_dd_lms(rails: np.ndarray, known: Reference, max_taps: int) -> None:
    """Run DD-LMS in place: trained on the training symbols, with the best step on validation."""
    assert known.constellation is not None
    constellation, taps = known.constellation, get_lms_tap_count(max_taps)
    run_lms = partial(dd_lms, taps=taps, sent=known.target, is_known=known.train)
    rows = slice_head(known.validation)

    def compute_error(step: float) -> float:
        return known[rows].compute_validation_error(run_lms(rails[rows], constellation, step))

    run_lms(rails, constellation, min(LMS_STEPS, key=compute_error), overwrite=True)
    converged = known.train.copy()
    converged[slice_head(converged, int(converged.sum()) // 2)] = False
    for column, sent in zip(rails.T, known.target.T, strict=True):
        sent = sent[converged]
        column *= sent @ sent / (sent @ column[converged])  # removes the MMSE bias


def run_back_propagation(
    result: Equalized, km: float, nominal_dispersion: float
) -> tuple[np.ndarray, Fiber]:
    """Back-propagation ahead of the same linear receiver. Symbols become a waveform first.

    To save a copy, `result.samples` is overwritten with the back-propagated field.
    """
    samples, known, with_carrier = result.samples, result.known, result.carrier is not None
    dispersions = _list_dispersions(result, nominal_dispersion)
    if result.front.sps == 1:
        samples = shape_pulses(as_complex(result.symbols, 2), 2, ASSUMED_ROLLOFF)
        known, with_carrier = replace(known, skews=0 * known.skews), False
    fiber = fit_fiber(samples, known, km, max(1, round(km / result.settings.span_km)), dispersions)
    samples[:] = back_propagate(samples, fiber)
    inputs, fitted, symbols, _ = fit_linear(samples, 2, known, result.settings, with_carrier)
    result = replace(result, known=known, inputs=inputs, filter=fitted, symbols=symbols)
    return add_tracking(result).symbols, fiber


def _list_dispersions(result: Equalized, nominal: float) -> list[float]:
    """Far less than `nominal` in the record means either another fiber type or a compensation."""
    found = result.front.dispersion
    if abs(found) > abs(nominal) / 2:
        return [found]
    if abs(found) > _MIN_DISPERSION_RATIO * abs(nominal):
        return [nominal, found]
    index, limit = np.flatnonzero(result.known.train), min(abs(nominal) / 2, MAX_DISPERSION)
    fiber = estimate_fiber(result.symbols, result.known.target[index], index, limit)
    return [nominal, fiber.dispersion] if fiber.is_significant else [nominal]
