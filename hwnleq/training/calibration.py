"""Quantizer calibration on training symbols."""

import torch

from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.layers.window import interleave_streams
from hwnleq.training.llr_calibration import calibrate_llrs

RANGE_SYMBOLS = 4096
LOSS_SYMBOLS = 32768
MAX_LOSS_EVALUATIONS = 2**20  # quantizers x symbols; bounds the time for a deep model


@torch.no_grad()
def calibrate_quantizers(model: Equalizer, train: SymbolDataset) -> None:
    """Fit each format to its input's range; in a small model, also minimize the loss."""
    for module in model.modules():
        if isinstance(module, LayerStack):
            module.equalize_ranges()
    quantizers = model.eval().named_quantizers.values()
    for quantizer in quantizers:
        quantizer.calibrating = True
    starts = train.index[:: max(len(train) * model.run_symbols // RANGE_SYMBOLS, 1)]
    with interleave_streams(model.delay_lines, len(starts)):
        model.begin_quantization(
            train.gather_symbols(starts, model, model.run_symbols).flatten(0, 1)
        )
    if not model.is_large:
        _optimize_binary_points(model, train)
    for quantizer in quantizers:
        quantizer.calibrating = False
    calibrate_llrs(model, train, quantize=True)


def _optimize_binary_points(model: Equalizer, train: SymbolDataset) -> None:
    """Adjust one quantizer's `frac_bits` at a time while the loss decreases.

    A clipped outlier adds little quantization error, but a later product amplifies it.
    """
    quantizers = [each for each in model.named_quantizers.values() if each.is_tuned_on_loss]
    count = min(LOSS_SYMBOLS, len(train), MAX_LOSS_EVALUATIONS // max(len(quantizers), 1))
    indices = torch.arange(count, device=train.index.device)[:, None]
    min_loss = train.compute_batch_loss(model, indices)
    for quantizer in quantizers:
        for direction in (-1, 1):
            initial_frac_bits = quantizer.frac_bits
            while True:
                quantizer.set_frac_bits(quantizer.frac_bits + direction, indices.device)
                if (loss := train.compute_batch_loss(model, indices)) >= min_loss:
                    break
                min_loss = loss
            quantizer.set_frac_bits(quantizer.frac_bits - direction, indices.device)
            if quantizer.frac_bits != initial_frac_bits:
                break
    train.compute_batch_loss(model, indices[:1])  # updates the bias formats
