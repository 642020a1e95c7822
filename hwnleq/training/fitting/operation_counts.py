"""Counts of a model's arithmetic between signals, which no weight accounts for."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hwnleq.training.equalizer import Equalizer

type SignalKey = tuple[nn.Module, int]  # a quantizer may serve signals of several sizes

_BINARY_ADDERS = ("add", "sub", "minimum", "maximum")
_REDUCTIONS = ("sum", "amin", "amax", "min", "max")


@dataclass
class OperationCounts:
    """Per symbol."""

    products: int = 0
    adders: int = 0  # a comparison counts as one


def count_operations(
    model: Equalizer, inputs: Tensor, quantizers: Collection[nn.Module]
) -> dict[SignalKey, OperationCounts]:
    """Trace `model` on `inputs`, and assign each operation to the next of `quantizers` to run.

    Operations that only lead to the output are assigned to the quantizer before them.
    """
    counter = _OperationCounter()
    with ExitStack() as cleanup:
        # With frozen parameters, `requires_grad` marks exactly the values that vary with time.
        for values in model.parameters():
            cleanup.callback(values.requires_grad_, values.requires_grad)
            values.requires_grad_(False)
        for quantizer in quantizers:
            cleanup.enter_context(quantizer.register_forward_hook(counter.assign_pending))
        with counter:
            model.equalize_symbols(inputs.clone().requires_grad_())
    counter.flush_pending()
    return counter.counts


class _OperationCounter(TorchFunctionMode):
    last_key: SignalKey

    def __init__(self) -> None:
        super().__init__()
        self.counts: dict[SignalKey, OperationCounts] = defaultdict(OperationCounts)
        self.pending = OperationCounts()

    def assign_pending(self, quantizer: nn.Module, _inputs: object, outputs: Tensor) -> None:
        if quantizer.label != "output" or not self.counts:
            self.last_key = quantizer, outputs[0].numel()
        self.flush_pending()

    def flush_pending(self) -> None:
        counts = self.counts[self.last_key]
        counts.products += self.pending.products
        counts.adders += self.pending.adders
        self.pending = OperationCounts()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = func.__name__.strip("_")
        signals = [each for each in args if isinstance(each, Tensor) and each.requires_grad]
        if (name, len(signals)) in (("mul", 2), ("square", 1)):
            self.pending.products += result[0].numel() * (4 if result.is_complex() else 1)
        elif name in _BINARY_ADDERS and len(signals) == 2:
            self.pending.adders += result[0].numel()
        elif name in _REDUCTIONS and signals:
            values = result[0] if isinstance(result, tuple) else result  # without their indices
            self.pending.adders += max(signals[0].numel() - values.numel(), 0) // len(signals[0])
        return result
