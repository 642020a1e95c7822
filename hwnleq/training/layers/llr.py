"""LLRs from an equalizer's scores or soft symbols, and the loss that maximizes their GMI.

Each bit of each channel has a statistic and a calibrated curve from that statistic to
ln P(0) / P(1). In fixed point the curve is a table.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hwnleq.errors import InputError
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.signature import SignalFormat
from hwnleq.training.layers.lookup import look_up_codes
from hwnleq.training.layers.marginalization import MarginalizationTree
from hwnleq.training.layers.named_module import NamedModule, map_names
from hwnleq.training.layers.quantizer import FakeQuantizer

GRID_SIZE = 2049  # samples of a curve
MAX_LLR = 32
STATISTIC_BITS = 24  # never saturates; the proven range sets the width in hardware
STEPS_PER_NAT = 8  # of a score, at least
STEPS_PER_DISTANCE = 32  # of a rail, relative to the minimum distance between points
WEIGHT_STEPS_PER_DISTANCE = 64
MAX_NEIGHBOR_LLR = 256  # between adjacent points; bounds the precision on a noiseless capture
# Bitwise cross-entropy alone leaves the argmax of scores, and soft symbols far from any
# threshold, undetermined.
SYMBOL_LOSS_WEIGHT = 0.1
SQUARED_ERROR_WEIGHT = 0.1
# Between adjacent points. With larger LLRs only the few symbols near a threshold have a gradient,
# and a network overfits them.
MAX_TRAINING_LLR = 6


class LlrLayer(NamedModule):
    """For scores, which `scale` turns into log probabilities. A statistic is a log-MAP difference.

    `hwnleq.training.llr_calibration` sets the persistent buffers and the formats.
    """

    stored_names = map_names(statistic_quantizer="statistic", output_quantizer="output")
    scale: Tensor
    curves: Tensor  # [channels x bits, GRID_SIZE]
    is_max_log: Tensor  # whether the hardware omits the correction term of max*
    bit_values: Tensor  # [points, 2 x bits]: whether each bit is 0, then whether each is 1
    members: Tensor  # `bit_values` for the flattened result of `compute_logits`

    def __init__(self, signal: SignalFormat, bits: int) -> None:
        super().__init__()
        if signal.constellation is None:
            raise InputError(
                "model.llr_bits needs sent symbols, but the transmitted data is a waveform. "
                "Remove model.llr_bits."
            )
        self.constellation, self.channel_count = signal.constellation, signal.channel_count
        self.statistic_quantizer = FakeQuantizer("", STATISTIC_BITS, rounding="floor")
        self.output_quantizer = FakeQuantizer("", bits)
        ones = torch.tensor(self.constellation.label_bits, dtype=torch.float32)
        self.tree = MarginalizationTree(self.constellation.point_labels.tolist(), ones.shape[1])
        self.log_gain = nn.Parameter(torch.zeros(()))  # trains `scale` between calibrations
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("curves", torch.zeros(self.channel_count * ones.shape[1], GRID_SIZE))
        self.register_buffer("is_max_log", torch.tensor(False))
        for name in ("bit_values", "members"):
            self.register_buffer(name, torch.hstack([1 - ones, ones]), persistent=False)

    @property
    def is_frozen(self) -> bool:
        """Whether `requires_grad_(False)` has fixed the tables, as existing hardware needs."""
        return not self.log_gain.requires_grad

    def compute_logits(self, estimate: Tensor, scale: Tensor) -> Tensor:
        """Return [rows, channels, independent groups, points of a group]."""
        return estimate.reshape(len(estimate), self.channel_count, 1, -1) * scale

    def compute_log_marginals(self, logits: Tensor) -> Tensor:
        """Return [rows, channels, 2 x bits], in the order of `bit_values`."""
        return (logits.softmax(3).flatten(2) @ self.members + 1e-30).log()

    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return H(X) - GMI in nats, for the demapper before its calibration."""
        return -(self.compute_log_marginals(logits) * self.bit_values[labels]).sum(2).mean()

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        logits = self.compute_logits(estimate, self.scale * self.log_gain.exp())
        symbol_loss = nn.functional.cross_entropy(logits.flatten(0, 2), labels.flatten())
        return self.compute_cross_entropy(logits, labels) + SYMBOL_LOSS_WEIGHT * symbol_loss

    def find_scale(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        """Return the best `scale` for these training symbols."""
        return self.scale * self.log_gain.exp()

    @property
    def nats_per_score(self) -> float:
        return float(self.scale)

    @property
    def grid(self) -> NDArray[np.float64]:
        """The values of the statistic at which `curves` is sampled."""
        return np.linspace(-MAX_LLR, MAX_LLR, GRID_SIZE) / self.nats_per_score

    @property
    def knots(self) -> NDArray[np.float64]:
        """The values of the statistic between which the calibration is linear."""
        return np.array([-16, -8, -4, -2, 0, 2, 4, 8, 16]) / self.nats_per_score

    def compute_nominal_curves(self) -> NDArray[np.float64]:
        """Return the curves that would be exact if `compute_logits` were."""
        return np.tile(self.grid * self.nats_per_score, (len(self.curves), 1))

    def select_statistic_frac_bits(self) -> int:
        return math.ceil(math.log2(STEPS_PER_NAT * self.nats_per_score))

    def compute_scores(self, estimate: Tensor) -> Tensor:
        """Return the exact fixed-point scores, [rows, channels, points]."""
        return estimate.reshape(-1, self.channel_count, self.constellation.size)

    def compute_statistics(self, estimate: Tensor) -> Tensor:
        """Return [rows, channels x bits]."""
        if not self.statistic_quantizer.is_enabled:
            return self._compute_exact_llrs(estimate) / self.nats_per_score
        scores = self.statistic_quantizer(self.compute_scores(estimate))
        combine = torch.maximum if self.is_max_log else self._compute_max_star
        return self.tree.compute_differences(scores, combine).flatten(1)

    def forward(self, estimate: Tensor) -> Tensor:
        """Return the LLRs, [rows, channels x bits]."""
        statistics, grid = self.compute_statistics(estimate), self.grid
        if not self.output_quantizer.is_enabled:
            positions = ((statistics.T - grid[0]) / (grid[1] - grid[0])).clamp(0, GRID_SIZE - 1)
            lower, upper = (
                self.curves.gather(1, each.long()) for each in (positions, positions.ceil())
            )
            return torch.lerp(lower, upper, positions.frac()).T
        step = self.statistic_quantizer.step_size
        addresses = np.arange(math.ceil(grid[0] / step), math.floor(grid[-1] / step) + 1)
        codes, llrs = statistics * (1 / step), []
        for column, curve in enumerate(self.curves.tolist()):
            values = np.interp(addresses * step, grid, curve)
            table = self.round_llrs(values, self.output_quantizer.frac_bits)
            llrs.append(look_up_codes(codes[:, column : column + 1], table, int(addresses[0])))
        return self.output_quantizer(torch.cat(llrs, 1))

    def round_llrs(self, llrs: NDArray, frac_bits: int) -> NDArray:
        """Round to the output width. The range is symmetric, so a decoder can negate any value."""
        max_code = self.output_quantizer.code_range[-1]
        return np.round(llrs * 2.0**frac_bits).clip(-max_code, max_code) * 2.0**-frac_bits

    def _compute_exact_llrs(self, estimate: Tensor) -> Tensor:
        zeros, ones = self.compute_log_marginals(self.compute_logits(estimate, self.scale)).chunk(
            2, 2
        )
        return (zeros - ones).flatten(1)

    def _compute_max_star(self, left: Tensor, right: Tensor) -> Tensor:
        """The Jacobian logarithm, ln(e^a + e^b) = max(a, b) + ln(1 + e^-|a - b|)."""
        step, max_code = self.statistic_quantizer.step_size, 16 * STEPS_PER_NAT
        nats_per_code = step * self.nats_per_score
        distances = np.abs(np.arange(-max_code, max_code + 1)) * nats_per_code
        table = np.round(np.log1p(np.exp(-distances)) / nats_per_code) * step
        correction = look_up_codes((left - right) * (1 / step), table, -max_code)
        return torch.maximum(left, right) + correction


class SoftLlrLayer(LlrLayer):
    """For soft symbols in Gaussian noise. `scale` is the inverse of the variance of one rail."""

    points: Tensor  # [points of a group, rails of a group]
    log_priors: Tensor

    def __init__(self, signal: SignalFormat, bits: int) -> None:
        super().__init__(signal, bits)
        self.set_group_constellation(self.constellation)

    def set_group_constellation(self, constellation: Constellation) -> None:
        log_priors = torch.tensor(constellation.probabilities, dtype=torch.float32).log()
        self.register_buffer("points", torch.tensor(constellation.grid_points), persistent=False)
        self.register_buffer("log_priors", log_priors - log_priors.max(), persistent=False)

    def compute_logits(self, estimate: Tensor, scale: Tensor) -> Tensor:
        groups = estimate.reshape(len(estimate), self.channel_count, -1, 1, self.points.shape[1])
        return self.log_priors - (groups - self.points).square().sum(4) * (scale / 2)

    def compute_loss(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        scale = self.scale * self.log_gain.exp()
        temperature = scale * (self.constellation.min_distance**2 / 2 / MAX_TRAINING_LLR)
        logits = self.compute_logits(estimate, scale) / temperature.clamp(min=1)
        error = nn.functional.mse_loss(estimate, target) * self.scale
        return self.compute_cross_entropy(logits, labels) + SQUARED_ERROR_WEIGHT * error

    def find_scale(self, estimate: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        factors = torch.logspace(-3, 1, 17, base=2, device=estimate.device)
        scales = factors / nn.functional.mse_loss(estimate, target)
        return min(
            scales.clamp(max=2 * MAX_NEIGHBOR_LLR / self.constellation.min_distance**2),
            key=lambda scale: float(
                self.compute_cross_entropy(self.compute_logits(estimate, scale), labels)
            ),
        )

    @property
    def nats_per_score(self) -> float:
        return float(self.scale) * self.constellation.min_distance / 2

    def compute_scores(self, estimate: Tensor) -> Tensor:
        # In units of half the minimum distance, the points of a cross QAM are small integers.
        unit, steps = self.constellation.min_distance / 2, WEIGHT_STEPS_PER_DISTANCE // 2
        weights = np.round(self.constellation.grid_points.T.astype(float) / unit * steps) / steps
        offsets = np.log(self.constellation.probabilities) / self.nats_per_score
        offsets -= np.square(weights).sum(axis=0) * unit / 2
        step = self.statistic_quantizer.step_size / 4
        offsets = np.round((offsets - offsets.max()) / step) * step
        groups = estimate.reshape(-1, self.channel_count, self.constellation.rails)
        return groups @ estimate.new_tensor(weights.tolist()) + estimate.new_tensor(
            offsets.tolist()
        )


class RailLlrLayer(SoftLlrLayer):
    """For bits that each depend on one rail, which is then their statistic."""

    def __init__(
        self, signal: SignalFormat, bits: int, bit_rails: NDArray, source: FakeQuantizer
    ) -> None:
        """`source` is the quantizer of the soft symbols."""
        super().__init__(signal, bits)
        self.source = [source]  # in a list, so that it is not registered twice
        first_rails = np.arange(0, signal.total_rails, signal.rail_count)
        self.columns = np.add.outer(first_rails, bit_rails).ravel().tolist()
        if signal.rail_count == 2:
            self.set_group_constellation(self.constellation.rail_constellation)
            values = self.bit_values.unflatten(0, (self.constellation.levels, -1))
            is_on_q = torch.tensor(np.tile(bit_rails, 2) == 1)
            self.members = torch.vstack([values[:, 0] * ~is_on_q, values[0] * is_on_q])

    @property
    def grid(self) -> NDArray[np.float64]:
        return np.linspace(-2, 2, GRID_SIZE)

    @property
    def knots(self) -> NDArray[np.float64]:
        """The levels, and the midpoints between them."""
        levels = np.sort(self.points.flatten().tolist())
        return np.sort(np.concatenate([levels, (levels[1:] + levels[:-1]) / 2]))

    def compute_nominal_curves(self) -> NDArray[np.float64]:
        quantizer = self.statistic_quantizer
        centers = self.points.new_tensor(self.grid + quantizer.is_enabled * quantizer.step_size / 2)
        rails = centers[:, None].expand(-1, self.channel_count * self.constellation.rails)
        return self._compute_exact_llrs(rails).T.double().cpu().numpy()

    def select_statistic_frac_bits(self) -> int:
        return min(count_rail_frac_bits(self.constellation), self.source[0].frac_bits)

    def compute_statistics(self, estimate: Tensor) -> Tensor:
        if self.statistic_quantizer.is_enabled:
            estimate = self.statistic_quantizer(estimate)
        return estimate.index_select(1, torch.tensor(self.columns, device=estimate.device))


def create_soft_llr_layer(signal: SignalFormat, bits: int, source: FakeQuantizer) -> LlrLayer:
    """Return the cheapest layer for soft symbols, and widen their quantizer `source` for it."""
    bit_rails = _find_bit_rails(signal.constellation) if signal.constellation else None
    layer = (
        SoftLlrLayer(signal, bits)
        if bit_rails is None
        else RailLlrLayer(signal, bits, bit_rails, source)
    )
    source.bits = max(source.bits, count_rail_frac_bits(layer.constellation) + 1)
    return layer


def count_rail_frac_bits(constellation: Constellation) -> int:
    return math.ceil(math.log2(STEPS_PER_DISTANCE / constellation.min_distance))


def _find_bit_rails(constellation: Constellation) -> NDArray | None:
    """Return the rail of each label bit, or None unless the rails can be demapped separately."""
    if constellation.rails == 1:
        return np.zeros(constellation.bits_per_symbol, int)
    if not (constellation.levels and replace(constellation, labels=()).is_separable):
        return None
    bits = constellation.label_bits.reshape(constellation.levels, constellation.levels, -1)
    is_on_i, is_on_q = ((bits == first).all(axis=(0, 1)) for first in (bits[:, :1], bits[:1]))
    return is_on_q.astype(int) if (is_on_i | is_on_q).all() else None
