"""The calibration of a model's LLRs, by logistic regression on histograms of their statistics."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.layers.llr import GRID_SIZE, MAX_LLR, LlrLayer, RailLlrLayer

MAX_SYMBOLS = 2**17
MAX_SCORES = 2**24  # over all symbols, which bounds the time for a large constellation
SCALE_SEARCH_SCORES = 2**19
BLOCK_SCORES = 2**18
MAX_LOG_TOLERANCE_BITS = 0.001  # the GMI that max-log may lose against max*
RANGE_TOLERANCE_BITS = 1e-4  # the GMI that a finer step may lose through its smaller range
# Standard deviations of the Gaussian priors, which keep a curve nominal where no bit is wrong.
SLOPE_DEVIATION = 0.3
KNOT_DEVIATION_NATS, KNOT_RELATIVE_DEVIATION = 0.25, 0.15


@torch.no_grad()
def calibrate_llrs(
    model: Equalizer,
    train: SymbolDataset,
    validation: SymbolDataset | None = None,
    *,
    quantize: bool = False,
) -> None:
    """Fit the model's LLR layer, if it has one. From `quantize` on, the layer is in fixed point.

    A network is overconfident on its training data, so `validation` sets a common factor.
    """
    if (layer := model.llr_layer) is None or layer.is_frozen:
        return
    quantize |= layer.output_quantizer.is_enabled
    estimate, train = _compute_estimates(model.eval(), layer, train)
    sample = slice(None, None, len(train) * _count_scores(layer) // SCALE_SEARCH_SCORES + 1)
    layer.scale.copy_(
        layer.find_scale(estimate[sample], train.target[sample], train.labels[sample])
    )
    layer.log_gain.zero_()
    if quantize:
        layer.statistic_quantizer.set_frac_bits(layer.select_statistic_frac_bits(), estimate.device)
    fits = []
    for is_max_log in (False, True)[: 1 + (quantize and not isinstance(layer, RailLlrLayer))]:
        layer.is_max_log.fill_(is_max_log)
        counts = _count_bits(layer, estimate, train.labels)
        curves = _fit_curves(layer, counts)
        loss = _compute_loss_bits(layer, counts, curves) - is_max_log * MAX_LOG_TOLERANCE_BITS
        fits.append((loss, is_max_log, counts, curves))
    _, is_max_log, counts, curves = min(fits, key=lambda fit: fit[0])
    layer.is_max_log.fill_(is_max_log)
    if validation is not None:
        estimate, validation = _compute_estimates(model, layer, validation)
        held_out = _count_bits(layer, estimate, validation.labels).reshape(2, -1)
        slope = SLOPE_DEVIATION * curves.reshape(-1, 1)
        curves = _fit_logistic(held_out, curves.ravel(), slope).reshape(curves.shape)
    layer.curves.copy_(torch.as_tensor(curves))
    if quantize:
        frac_bits = _select_output_frac_bits(layer, counts, curves)
        layer.output_quantizer.set_frac_bits(frac_bits, estimate.device)


def _count_scores(layer: LlrLayer) -> int:
    """Per symbol, over all channels."""
    return layer.channel_count * len(layer.members)


def _compute_estimates(
    model: Equalizer, layer: LlrLayer, symbols: SymbolDataset
) -> tuple[Tensor, SymbolDataset]:
    symbols = symbols.take_first(min(MAX_SYMBOLS, MAX_SCORES // _count_scores(layer)))
    blocks = symbols.map_blocks(model, model.equalize_symbols)
    return torch.cat([block for _, block in blocks]), symbols


def _count_bits(layer: LlrLayer, estimate: Tensor, labels: Tensor) -> NDArray[np.int64]:
    """Return the histogram [sent bit value, channels x bits, index into `layer.grid`]."""
    blocks = estimate.split(BLOCK_SCORES // _count_scores(layer))
    statistics = torch.cat([layer.compute_statistics(block) for block in blocks]).cpu().numpy()
    grid, column_count = layer.grid, len(layer.curves)
    bins = np.rint((statistics - grid[0]) / (grid[1] - grid[0])).clip(0, GRID_SIZE - 1)
    sent = layer.constellation.label_bits[labels.cpu().numpy()].reshape(bins.shape)
    cells = (sent * column_count + np.arange(column_count)) * GRID_SIZE + bins.astype(np.int64)
    counts = np.bincount(cells.ravel(), minlength=2 * column_count * GRID_SIZE)
    return counts.reshape(2, column_count, GRID_SIZE)


def _fit_curves(layer: LlrLayer, counts: NDArray) -> NDArray[np.float64]:
    """Correct each nominal curve by a factor and a piecewise-linear function."""
    grid, knots, curves = layer.grid, layer.knots, layer.compute_nominal_curves()
    hats = np.column_stack([np.interp(grid, knots, unit) for unit in np.eye(len(knots))])
    for curve, histogram in zip(curves, counts.swapaxes(0, 1), strict=True):
        deviations = KNOT_RELATIVE_DEVIATION * np.abs(np.interp(knots, grid, curve))
        features = [SLOPE_DEVIATION * curve, hats * (KNOT_DEVIATION_NATS + deviations)]
        curve[:] = _fit_logistic(histogram, curve, np.column_stack(features))
    return curves


def _fit_logistic(counts: NDArray, offsets: NDArray, features: NDArray) -> NDArray[np.float64]:
    """Return the MAP LLRs `offsets + features @ w`, for a standard normal prior on w."""
    is_used = counts.any(axis=0)
    used_counts, used_offsets, used = counts[:, is_used], offsets[is_used], features[is_used]

    def compute_objective(weights: NDArray) -> tuple[float, NDArray]:
        llrs = used_offsets + used @ weights
        residuals = used_counts[1] * expit(llrs) - used_counts[0] * expit(-llrs)
        loss = _sum_cross_entropy(used_counts, llrs) + weights @ weights / 2
        return loss, residuals @ used + weights

    result = minimize(compute_objective, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B")
    return offsets + features @ result.x


def _sum_cross_entropy(counts: NDArray, llrs: NDArray) -> float:
    return float((counts[0] * np.logaddexp(0, -llrs) + counts[1] * np.logaddexp(0, llrs)).sum())


def _compute_loss_bits(layer: LlrLayer, counts: NDArray, curves: NDArray) -> float:
    """Return H(X) - GMI, per symbol of one channel."""
    symbol_count = counts.sum() / layer.constellation.bits_per_symbol
    return _sum_cross_entropy(counts, curves) / symbol_count / math.log(2)


def _select_output_frac_bits(layer: LlrLayer, counts: NDArray, curves: NDArray) -> int:
    """Select the step with the best GMI, if the sent bits follow `curves`."""
    expected_counts = counts.sum(axis=0) * expit([curves, -curves])
    finest = layer.output_quantizer.bits - 2  # for a range of +-2
    losses = {
        frac_bits: _compute_loss_bits(layer, expected_counts, layer.round_llrs(curves, frac_bits))
        for frac_bits in range(finest, finest - int(math.log2(MAX_LLR)), -1)
    }
    max_loss = min(losses.values()) + RANGE_TOLERANCE_BITS
    return next(frac_bits for frac_bits, loss in losses.items() if loss <= max_loss)
