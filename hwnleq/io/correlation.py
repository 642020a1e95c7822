"""Testing a mapping from labels (symbol indices or bit groups) to points against the record."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from hwnleq.errors import InputError
from hwnleq.signals.constellation import compute_min_distance

PROBE_SYMBOLS = 2**13
SEARCH_SYMBOLS = 2**19
COMMON_OVERSAMPLING = (1, 2, 4, 8, 2.5, 3, 5)  # samples per symbol
MIN_PEAK_SIGMAS = 8.0  # standard deviations of the correlation of unrelated signals
MAX_PERMUTATION_SIGMAS = 4.0
IDENTITY_BONUS = 3.0  # times the standard error of a centroid and the minimum distance
MAX_RING_PHASE_RAD = 0.6  # AM-PM to compensate; a ring that is off by 90 degrees stays detectable


@dataclass(frozen=True, eq=False)
class MappingMatch:
    """A correlation peak, with the labels and the received samples aligned at its lag."""

    sigmas: float
    points: NDArray  # indexed by label
    labels: NDArray
    samples: NDArray

    def require_exact(self, description: str, is_single_rail: bool = False) -> None:
        """Raise InputError if a permutation of the points fits the record significantly better.

        A mapping that is right for only some labels correlates too. The permutation is fitted on
        the even symbols and tested on the odd ones, so that noise cannot favor it. A record that
        `is_single_rail` (one real channel) cannot carry QAM at baseband.
        """
        from scipy.optimize import linear_sum_assignment

        points, samples, frequency = self._remove_carrier()
        is_impossible = is_single_rail and frequency == 0 and np.iscomplexobj(points)
        labels, centroids = self.labels[::2], points.astype(complex)
        for label in np.unique(labels):
            centroids[label] = samples[::2][labels == label].mean()
        # Noise and ISI shrink the centroids, and make neighbors change order by chance.
        scale = points[labels].std() / centroids[labels].std()
        samples, centroids = scale * samples, scale * centroids
        uncertainty = np.std(samples[::2] - centroids[labels]) * (len(points) / len(labels)) ** 0.5
        costs = np.abs(centroids[:, None] - points) ** 2
        costs -= IDENTITY_BONUS * compute_min_distance(points) * uncertainty * np.eye(len(points))
        order = linear_sum_assignment(costs)[1]
        labels, samples = self.labels[1::2], samples[1::2]
        gains = np.abs(samples - points[labels]) ** 2 - np.abs(samples - points[order[labels]]) ** 2
        if is_impossible or gains.sum() > MAX_PERMUTATION_SIGMAS * np.linalg.norm(gains):
            raise InputError(
                f"The sent data match the record only partly as {description}: the transmitter "
                "used a nonstandard mapping, and the BER would be wrong. Save the sent "
                "constellation points instead of bits or symbol indices, or the points in the "
                "order of their labels as the variable `constellation`."
            )

    def _remove_carrier(self) -> tuple[NDArray, NDArray, float]:
        """Return the points (conjugated if the record is), aligned samples and carrier offset."""
        # The samples of any one label are a tone at the carrier offset, whatever the mapping.
        size = 4 * fft.next_fast_len(len(self.samples))
        tones = (self.samples * (self.labels == label) for label in np.unique(self.labels))
        frequency = np.argmax(sum(np.abs(fft.fft(tone, size)) ** 2 for tone in tones)) / size
        samples = self.samples * np.exp(-2j * np.pi * frequency * np.arange(len(self.samples)))
        conjugates = (self.points, self.points.conj())
        points = max(conjugates, key=lambda each: abs(np.vdot(each[self.labels], samples)))
        sent = points[self.labels]
        samples *= np.exp(1j * np.angle(np.vdot(samples, sent))) * sent.std() / samples.std()
        rings = np.rint(np.abs(sent) * (1e3 / np.abs(points).max()))
        for radius in np.unique(rings):
            ring = rings == radius
            phase_rad = np.angle(np.vdot(samples[ring], sent[ring]))
            samples[ring] *= np.exp(1j * phase_rad.clip(-MAX_RING_PHASE_RAD, MAX_RING_PHASE_RAD))
        return points, samples, float(frequency)


def extract_probes(rx: NDArray, samples_per_symbol: float) -> list[NDArray]:
    """Return one sample per symbol from the start of the record, at two sampling phases."""
    rx = rx[: int((PROBE_SYMBOLS + 1) * samples_per_symbol) + 1].astype(np.complex128)
    rx = (rx - rx.mean()) / (np.abs(rx).max() or 1)
    times = np.arange(max(int(len(rx) / samples_per_symbol) - 1, 1))
    positions = (((times + phase) * samples_per_symbol).astype(int) for phase in (0, 0.5))
    return [rx.take(each, mode="clip") for each in positions]


def match_points(labels: NDArray, points: NDArray, probes: list[NDArray]) -> MappingMatch:
    """Return the highest correlation peak between `points[labels]` and any of the `probes`."""
    sent, peaks = points[labels[:SEARCH_SYMBOLS]], []
    for probe in probes:
        # Power survives a carrier offset. It keeps its sign, since a negative peak means that
        # inner and outer levels are exchanged.
        power = _cross_correlate(np.abs(sent) ** 2, np.abs(probe) ** 2).real
        scores = np.maximum(power, np.abs(_cross_correlate(sent.real, probe)))
        # With a constant modulus, only the phase steps survive.
        if np.ptp(np.abs(sent)) < 1e-3 * abs(sent[0]):
            steps = [each * np.roll(each, 1).conj() for each in (sent, probe)]
            scores = np.maximum(scores, np.abs(_cross_correlate(steps[0].real, steps[1])))
        peaks.append((float(scores.max()), int(scores.argmax()) + 1 - len(probe), probe))
    sigmas, lag, probe = max(peaks, key=lambda peak: peak[0])
    labels, probe = labels[max(lag, 0) :], probe[max(-lag, 0) :]
    return MappingMatch(sigmas, points, labels[: len(probe)], probe[: len(labels)])


def _cross_correlate(sent: NDArray, probe: NDArray) -> NDArray:
    """Return the correlation in standard deviations, from lag 1 - len(probe) upward."""
    from scipy.signal import oaconvolve

    spread = sent.std() * probe.std() * min(len(sent), len(probe)) ** 0.5
    scale = 1 / spread if spread > 1e-9 else 0
    # Overlap-add in single precision: the probe is far shorter than the sent data.
    sent, probe = (_center_values(each) for each in (sent, probe))
    return scale * oaconvolve(sent, probe[::-1].conj())


def _center_values(values: NDArray) -> NDArray:
    return (values - values.mean()).astype(np.complex64 if np.iscomplexobj(values) else np.float32)
