"""Pilot-aided and decision-directed tracking of carrier phase and polarization.

Symbols are complex [symbols, channels] on the grid scale. `pilots` has their shape, and is 0 in
every row that is not a pilot. A phase is passed as unit phasors.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hwnleq.dsp.arrays import group_indices
from hwnleq.dsp.carrier import blind_phase_search, estimate_phase, nearest, remove_phase
from hwnleq.dsp.geometry import count_slip_angles, get_geometry
from hwnleq.dsp.reference_symbols import Reference
from hwnleq.dsp.transmitter_model import TransmitterModel
from hwnleq.link.waveform import mean_power, phasor
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation

SEARCH_WINDOW = 129  # of a blind phase search; a shorter one slips cycles
_CROSSTALK_BLOCK = 64
_MIN_CROSSTALK_FRACTION = 0.02  # of the error
_UNMIXING_BLOCK = 512
_UNMIXING_WINDOW = 65
_SLIP_PILOTS = 16
_ANCHOR_PILOTS = 8


@dataclass(frozen=True, eq=False)
class PhaseTracker:
    constellation: Constellation | None
    spacing: int  # of the pilots
    transmitter: TransmitterModel | None = None
    conjugated: tuple[bool, ...] = ()  # the channels that hold the mirrored constellation

    def track_phase(
        self, symbols: np.ndarray, pilots: np.ndarray, window: int, joint: bool
    ) -> np.ndarray:
        """Pilots fix the quadrant, so no cycle slips. Decisions refine their estimate."""
        pilot_window = max(window, 4 * self.spacing)
        phasors = estimate_phase(symbols, self.add_impairments(pilots), pilot_window, joint)
        if self.constellation is None:
            return phasors
        phasors = self._extend_blindly(symbols, pilots, phasors)
        if self.transmitter is None:
            reach_rad = min(np.pi / 8, get_geometry(self.constellation).period_rad / 3)
            search = partial(
                blind_phase_search,
                joint=joint,
                angles=16,
                reach_rad=reach_rad,
                conjugated=self.conjugated,
            )
            phasors *= phasor(search(remove_phase(symbols, phasors), self.constellation, window))
        return self.refine_phase(symbols, phasors, window, pilots)

    def _extend_blindly(
        self, symbols: np.ndarray, pilots: np.ndarray, phasors: np.ndarray
    ) -> np.ndarray:
        """Where the sent symbols cover only a part of the record, extend the phase blindly."""
        assert self.constellation is not None
        covered = np.flatnonzero(pilots[:, 0])
        if len(covered) < 2 * _ANCHOR_PILOTS:
            return phasors
        forward = slice(covered[-_ANCHOR_PILOTS], None)
        backward = slice(covered[_ANCHOR_PILOTS], None, -1)
        search = partial(
            blind_phase_search, joint=phasors.shape[1] == 1, conjugated=self.conjugated
        )
        shared = _ANCHOR_PILOTS * self.spacing
        for rows in (r for r in (forward, backward) if len(phasors[r]) > 2 * shared):
            blind = phasor(search(symbols[rows], self.constellation, SEARCH_WINDOW))
            difference = np.angle(np.sum(phasors[rows][:shared] * blind[:shared].conj(), axis=0))
            period = get_geometry(self.constellation).period_rad
            rotation = phasor(period * np.rint(difference / period))
            phasors[rows][shared:] = blind[shared:] * rotation
        return phasors

    def refine_phase(
        self,
        symbols: np.ndarray,
        phasors: np.ndarray,
        window: int,
        pilots: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the maximum-likelihood phasors, iterating from the decisions with `phasors`."""
        decided, joint = np.empty(symbols.shape, np.complex64), phasors.shape[1] == 1
        for _ in range(4 if self.transmitter else 2):
            # The transmitter's filter needs the neighboring rows, so it gets the whole record.
            for rows in [slice(None)] if self.transmitter else split_rows(len(symbols)):
                sent = None if pilots is None else pilots[rows]
                decided[rows] = self.slice_symbols(remove_phase(symbols[rows], phasors[rows]), sent)
            phasors = estimate_phase(symbols, self.add_impairments(decided), window, joint)
        return phasors

    def slice_symbols(self, symbols: np.ndarray, pilots: np.ndarray | None) -> np.ndarray:
        assert self.constellation is not None
        symbols = self.remove_impairments(symbols)
        decided = self._mirror_channels(nearest(self._mirror_channels(symbols), self.constellation))
        if pilots is not None:
            np.copyto(decided, pilots, where=pilots != 0)
        return decided

    def _mirror_channels(self, symbols: np.ndarray) -> np.ndarray:
        """A square grid is its own mirror image."""
        if self.constellation and self.constellation.points and any(self.conjugated):
            return np.where(self.conjugated, symbols.conj(), symbols)
        return symbols

    def add_impairments(self, sent: np.ndarray) -> np.ndarray:
        return self.transmitter.apply_distortion(sent) if self.transmitter else sent

    def remove_impairments(self, symbols: np.ndarray) -> np.ndarray:
        return self.transmitter.remove_distortion(symbols) if self.transmitter else symbols

    def estimate_quadrants(self, symbols: np.ndarray, pilots: np.ndarray) -> np.ndarray:
        """Return phasors with steps of 90 degrees or less, for recovered symbols with slips."""
        phasors = estimate_phase(symbols, self.add_impairments(pilots), 8 * self.spacing)
        count = count_slip_angles(self.constellation)
        rest, step = np.angle(np.mean(phasors**count, axis=0)) / count, 2 * np.pi / count
        return phasor(rest + step * np.rint((np.angle(phasors) - rest) / step))

    def unmix_channels(self, symbols: np.ndarray, pilots: np.ndarray) -> np.ndarray:
        """Track the polarization with a 2 x 2 matrix, fitted to one block after another."""
        first = int(np.argmax(pilots[:, 0] != 0))
        block = max(_UNMIXING_BLOCK, 8 * self.spacing)
        starts = np.arange(first, max(len(symbols) - block, first) + 1, block)
        settling = [first] * 8  # repeats the first block until the matrix converges
        unmixing, matrices = np.eye(2, dtype=np.complex64), []
        for start in settling + starts.tolist():
            mixed, known = symbols[start : start + block], pilots[start : start + block]
            for _ in range(2):
                unmixed = mixed @ unmixing
                phasors = self.track_phase(unmixed, known, _UNMIXING_WINDOW, joint=False)
                target = self.slice_symbols(unmixed * phasors.conj(), known) * phasors
                unmixing = np.linalg.pinv(target.conj().T @ mixed) @ (target.conj().T @ target)
            matrices.append(unmixing.ravel())
        rows, centers = np.arange(len(symbols)), starts + block / 2
        entries = [np.interp(rows, centers, e) for e in np.array(matrices[len(settling) :]).T]
        return np.einsum("ki,ijk->kj", symbols, np.array(entries, np.complex64).reshape(2, 2, -1))


def detect_moving_crosstalk(symbols: np.ndarray, sent: np.ndarray, known: Reference) -> bool:
    """Whether crosstalk that changes over the training and validation rows is significant."""
    if sent.shape[1] != 2 or known.constellation is None:
        return False
    rows = group_indices(known.fit_mask, _CROSSTALK_BLOCK)
    rows = rows[:: len(rows) // 512 + 1]
    symbols, sent = symbols[rows], sent[rows]
    gains = np.sum(symbols * sent.conj(), axis=1) / (np.sum(np.abs(sent) ** 2, axis=1) + 1e-9)
    error = symbols - sent * gains[:, None]
    crosstalk = np.mean(error * sent[..., ::-1].conj(), axis=1)
    fraction = mean_power(crosstalk) / mean_power(sent) / (mean_power(error) + 1e-9)
    return fraction > 1.5 / _CROSSTALK_BLOCK + _MIN_CROSSTALK_FRACTION


def has_slipped(
    symbols: np.ndarray, sent: np.ndarray, pilots: np.ndarray, constellation: Constellation | None
) -> bool:
    """Whether a run of the rows `pilots` matches what was sent, but in another quadrant."""
    rows = group_indices(pilots, _SLIP_PILOTS)
    symbols, sent = symbols[rows], sent[rows]
    sums = np.sum(symbols * sent.conj(), axis=1)
    norms = np.linalg.norm(symbols, axis=1) * np.linalg.norm(sent, axis=1)
    is_rotated = np.abs(np.angle(sums)) > np.pi / count_slip_angles(constellation)
    return bool(np.any((np.abs(sums) > 0.85 * norms) & is_rotated))
