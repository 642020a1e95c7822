"""Detection of a model that has learned the transmitted pattern instead of the channel."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hwnleq.errors import InputError
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import compute_snr_db
from hwnleq.training.dataset import BLOCK_SYMBOLS, SymbolDataset, gather_inputs
from hwnleq.training.equalizer import Equalizer

PROBE_SYMBOLS = 16384
BLOCK_ROWS = 2**14  # of all windows in a block; a larger block of a deep model misses the cache
SENSITIVE_SYMBOLS, SENSITIVE_TRIALS = 4096, 16
RUN_SYMBOLS = 32  # symbols that start equal sequences of this length count as one sample
# Random data exceeds this z-score with a probability of about 1e-8 per bit.
LEAK_SIGMAS = 5.5
SENSITIVE_SIGMAS = 8.0  # higher, because without noise the votes are correlated
MAX_DENOISING_FRACTION = 0.5  # of the gain on a waveform, in dB


@torch.no_grad()
def check_pattern_leakage(model: Equalizer, validation: SymbolDataset, *, has_gain: bool) -> None:
    """Raise InputError if the model predicts a symbol from its transmitted neighbors alone.

    The symbol itself is replaced by noise, so on random data the decisions are independent of it.
    That noise hides a small bias, so `has_gain` adds a more sensitive second probe.
    """
    if (constellation := model.signal.constellation) is None:
        if has_gain:
            _check_denoising_gain(model.eval(), validation)
        return
    model.eval()
    sent = validation.received.clone()
    sent[validation.index] = validation.target
    rails = sent.shape[1]

    def run_probe(indices: Tensor, values: Tensor) -> float:
        """`values` is [trials, places, rails]."""
        label_bits, votes = int(validation.labels.max()).bit_length(), []
        size, values = (
            min(BLOCK_SYMBOLS // 4, BLOCK_ROWS // (model.memory + 1) + 1),
            values.to(sent),
        )
        blocks = zip(validation.index[indices].split(size), values.split(size, 1), strict=True)
        for starts, trials in blocks:
            inputs, decided = gather_inputs(sent, starts, model, 1), []
            for trial in trials:
                inputs[model.memory - model.delay] = trial
                decided.append(model.decide_symbols(model.equalize_streams(inputs)).long())
            votes.append(_unpack_bits(torch.stack(decided), label_bits).sum(0))
        return _compute_z_score(
            torch.cat(votes), _unpack_bits(validation.labels[indices], label_bits)
        )

    indices = _find_unique_sequences(sent, validation.index, constellation)
    sigmas = run_probe(indices, torch.empty(1, len(indices), rails).uniform_(-1, 1))
    learned = sigmas > LEAK_SIGMAS
    if has_gain and not learned:  # stratified values, equal for all symbols
        strata = torch.rand(SENSITIVE_TRIALS, 1, rails).argsort(0)
        values = (strata + torch.rand(strata.shape)) * 2 / SENSITIVE_TRIALS - 1
        indices = indices[:SENSITIVE_SYMBOLS]
        sigmas = run_probe(indices, values.expand(-1, len(indices), -1))
        learned = sigmas > SENSITIVE_SIGMAS
    if learned:
        raise InputError(
            "The model has learned the sent pattern: given only the neighboring sent symbols, it "
            f"beats chance on validation data by {sigmas:.0f} standard deviations, so any gain "
            "would be false. Send random symbols in place of a short PRBS or a delayed copy of "
            "one channel, or give the model a shorter window."
        )


def _check_denoising_gain(model: Equalizer, validation: SymbolDataset) -> None:
    """Raise InputError if a waveform model keeps its gain where the error is independent noise.

    The control input is the sent waveform plus the linear receiver's error from another time, so it
    has the same SNR and no distortion. A gain on it comes from the structure of the sent waveform.
    """
    target = validation.target.cpu().numpy()

    def compute_gain_db(symbols: SymbolDataset) -> float:
        outputs = torch.cat(
            [block for _, block in symbols.map_blocks(model, model.equalize_symbols)]
        )
        before, after = (
            compute_snr_db(target, each.cpu().numpy()) or 0.0
            for each in (symbols.received[symbols.index], outputs)
        )
        return after - before

    control = validation.received.clone()
    error = control[validation.index] - validation.target
    control[validation.index] = validation.target + error.roll(len(error) // 2, 0)
    gain_db = compute_gain_db(validation)
    control_gain_db = compute_gain_db(replace(validation, received=control, samples=None))
    if control_gain_db > max(MAX_DENOISING_FRACTION * gain_db, 0):
        raise InputError(
            f"The model has learned the structure of the sent waveform: it gains {gain_db:.2f} dB "
            f"on validation data, and {control_gain_db:.2f} dB on a control with noise and no "
            "distortion, so the gain would be false. The sent waveform is probably filtered "
            "symbols. Pass as `tx` the symbols from before pre-emphasis and pulse shaping."
        )


def _find_unique_sequences(sent: Tensor, index: Tensor, constellation: Constellation) -> Tensor:
    """Return up to PROBE_SYMBOLS indices into `index` that start distinct sequences."""
    rows = index[: 2 * PROBE_SYMBOLS, None] + torch.arange(RUN_SYMBOLS, device=index.device)
    runs = constellation.decide_indices(sent.cpu().numpy()).astype(np.int16)
    runs = runs[rows.clamp(max=len(sent) - 1).cpu().numpy()].reshape(len(rows), -1)
    first = np.unique(runs, axis=0, return_index=True)[1]
    return torch.as_tensor(np.sort(first)[:PROBE_SYMBOLS], device=index.device)


def _unpack_bits(labels: Tensor, count: int) -> Tensor:
    """Return the bits of each channel's label, in binary and in Gray code."""
    shifts = torch.arange(count, device=labels.device)
    return (torch.cat([labels, labels ^ labels >> 1], -1)[..., None] >> shifts & 1).float()


def _compute_z_score(votes: Tensor, sent: Tensor) -> float:
    """Return the largest z-score of the correlation between votes and transmitted bits."""
    votes, sent = (torch.nn.functional.normalize(x - x.mean(0), dim=0) for x in (votes, sent))
    return float((votes * sent).sum(0).max() * len(sent) ** 0.5)
