"""A digest of a user's module that changes with anything that affects training.

Source text may be unavailable, and does not show the globals and closures that `forward` uses. So
the digest covers the tensor operations that `forward` executes, without their computed values.
"""

import copy
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hwnleq.errors import InputError

DIGEST_LENGTH = 16
PROBE_BATCH_SIZE = 3


def compute_fingerprint(module: object, input_sizes: Iterable[int]) -> str:
    """Digest the state, options and operations of `module`, at each input size that it accepts."""
    if not isinstance(module, nn.Module):
        raise InputError(f"model must be a name or a torch.nn.Module, not {type(module).__name__}.")
    records = [*_describe_layers(module)]
    for input_size, training in product(input_sizes, (False, True)):
        probe = copy.deepcopy(module).cpu().train(training)
        # A module that fails at the capture's input size is refused when the model is built.
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            records += _trace_operations(probe, input_size)
    return hashlib.sha256("\n".join(records).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_legacy_fingerprint(module: nn.Module) -> str:
    """The fingerprint that release 0.1.0 stored, which does not cover `forward` or options."""
    digest = hashlib.sha256(repr(module).encode())
    for values in (*module.parameters(), *module.buffers()):
        digest.update(values.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:DIGEST_LENGTH]


def _describe_layers(module: nn.Module) -> Iterator[str]:
    """Includes options that act only in later steps, such as a quantizer's statistics period."""
    for name, layer in module.named_modules():
        options = {
            key: value
            for key, value in vars(layer).items()
            if not key.startswith("_") and key != "training"
            if all(isinstance(leaf, int | float | str | Enum) for leaf in tree_leaves(value))
        }
        yield f"{name} {type(layer).__name__} {sorted(options.items())}"
    for name, values in (*module.named_parameters(), *module.named_buffers()):
        yield f"{name} {values.requires_grad} {_digest_tensor(values)}"


def _trace_operations(module: nn.Module, input_size: int) -> list[str]:
    inputs = (torch.arange(PROBE_BATCH_SIZE * input_size) % 15 - 7).view(-1, input_size) / 8
    with _OperationRecorder() as recorder:
        outputs = module(inputs)
    return [*recorder.records, repr(tree_map_only(Tensor, recorder.identify_tensor, outputs))]


def _digest_tensor(values: Tensor) -> str:
    data = values.detach().cpu().numpy().tobytes()
    return f"{values.dtype}{list(values.shape)}:{hashlib.sha256(data).hexdigest()}"


class _OperationRecorder(TorchDispatchMode):
    """Records each operation with its operands: results by index, other tensors by value."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[str] = []
        self._results: dict[Tensor, str] = {}

    def identify_tensor(self, values: Tensor) -> str:
        return self._results.get(values) or _digest_tensor(values)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operands = tree_map_only(Tensor, self.identify_tensor, (args, kwargs))
        self.records.append(f"{func} {operands}")
        results = func(*args, **kwargs or {})
        for index, result in enumerate(tree_leaves(results)):
            if isinstance(result, Tensor):
                self._results[result] = f"%{len(self.records)}.{index}"
        return results
