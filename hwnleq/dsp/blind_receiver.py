"""The papers' receiver, which needs no sent symbols: CMA, frequency offset, phase search."""

import numpy as np
from scipy import fft

from hwnleq.dsp import carrier
from hwnleq.dsp.adaptive import cma
from hwnleq.dsp.arrays import stack_samples
from hwnleq.dsp.carrier_tracking import SEARCH_WINDOW, PhaseTracker
from hwnleq.dsp.frontend import matched_filter
from hwnleq.dsp.geometry import get_geometry
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.mimo import fit_filter
from hwnleq.dsp.receiver_state import CarrierState
from hwnleq.dsp.ring_likelihood import RingModel, is_nearly_gaussian
from hwnleq.link.waveform import mean_power, phasor
from hwnleq.signals.constellation import Constellation

MIN_CMA_SYMBOLS = 4096
_CHECKED_SYMBOLS = 2**15
_REFINED_TAPS = 31
_ADVICE = "Give the sent symbols with `tx`, and leave receiver.blind off."


def recover_blind(
    samples: np.ndarray, sps: int, constellation: Constellation, outputs: int, window: int
) -> tuple[np.ndarray, CarrierState]:
    """Symbols on the grid scale, up to a delay, a symmetry rotation and the channel order."""
    if len(samples) < MIN_CMA_SYMBOLS * sps:
        raise LockError("CMA", f"it needs {MIN_CMA_SYMBOLS:,} symbols. Record more.", samples)
    shaped = matched_filter(samples, 2, rolloff=0.3) if sps == 2 else samples
    order = get_geometry(constellation).moment_order
    if is_nearly_gaussian(constellation):
        rings = RingModel.create(constellation, order)
        symbols = rings.equalize_samples(shaped, sps, outputs)
        weighted = rings.weight_symbols(symbols[:_CHECKED_SYMBOLS])
    else:
        symbols = weighted = cma(shaped, constellation, samples_per_symbol=sps, outputs=outputs)
    _require_distinct_outputs(symbols)
    _require_spectral_line(weighted, order)
    offset = carrier.frequency_offset(weighted, order)
    del weighted
    symbols = carrier.without_offset(symbols, offset)
    phase = carrier.blind_phase_search(symbols, constellation, SEARCH_WINDOW, joint=False)
    phasors, tracker = phasor(phase), PhaseTracker(constellation, spacing=0)
    del phase
    phasors = tracker.refine_phase(symbols, phasors, SEARCH_WINDOW)

    differences = (phasors * phasors[:, :1].conj()).mean(axis=0)
    if joint := bool(np.abs(differences).min() > 0.98):
        symbols, phasors = symbols * phasor(-np.angle(differences)), phasors[:, :1]

    # Decisions replace training symbols, which removes the noise of adaptation.
    inputs = stack_samples(carrier.without_offset(samples, offset / sps), sps)
    reference = carrier.nearest(symbols * phasors.conj(), constellation) * phasors
    all_rows = np.ones(len(inputs), bool)
    refined = fit_filter(inputs, reference, all_rows, None, [_REFINED_TAPS])(inputs)
    # A fixed filter is the worse one only where the polarization moves.
    if mean_power(refined - reference) < 1.2 * mean_power(symbols - reference):
        symbols = refined
    symbols *= tracker.refine_phase(symbols, phasors, window).conj()
    return symbols, CarrierState(offset, (False,) * outputs, window, joint, _REFINED_TAPS, 0)


def _require_distinct_outputs(symbols: np.ndarray) -> None:
    if symbols.shape[1] == 1:
        return
    x, y = fft.fft(symbols[:_CHECKED_SYMBOLS].T)
    correlation = np.abs(fft.ifft(x * y.conj())) / mean_power(symbols[:_CHECKED_SYMBOLS]) / len(x)
    if correlation[np.r_[-32:32]].max() > 0.5:
        advice = f"both outputs hold the same polarization. {_ADVICE}"
        raise LockError("CMA", advice, symbols, correlation, "Correlation of the outputs, by delay")


def _require_spectral_line(symbols: np.ndarray, order: int) -> None:
    for column in symbols[:_CHECKED_SYMBOLS].T:
        power = carrier.compute_periodogram(column[:, None] ** order)
        if not power.max() > (np.log(len(power)) + 10) * power.mean():
            advice = f"power {order} of the equalized symbols has no spectral line. {_ADVICE}"
            label = f"Spectrum of power {order}, by bin"
            raise LockError("frequency-offset estimation", advice, symbols, power, label)
