"""The emitter registry: the hardware of one element of an operation, for both schedules.

A new element-wise operation registers one function with `emit_operation`. Only an operation whose
parameters differ between elements, or that reduces a group, needs schedule-specific code: see
`parallel.emit_element` and `folded.elementwise.emit_layer`.
"""

from collections.abc import Sequence
from functools import singledispatch

from hwnleq.backends.rtl import logic
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal
from hwnleq.ir import ops


@singledispatch
def emit_operation(node: ops.Node, module: Module, operands: Sequence[Signal]) -> Signal:
    """Add pipelined logic for one element of `node` to `module`, and return its result."""
    raise NotImplementedError(
        f"Node {node.name}: the RTL back end has no emitter for {type(node).__name__}. "
        f"Register one with {__name__}.emit_operation."
    )


@emit_operation.register
def _emit_requantize(node: ops.Requantize, module: Module, operands: Sequence[Signal]) -> Signal:
    return logic.build_requantizer(module, operands[0], node)


@emit_operation.register
def _emit_table(node: ops.Table, module: Module, operands: Sequence[Signal]) -> Signal:
    return logic.build_lookup(module, operands[0], node.values, node.first)


@emit_operation.register
def _emit_max(node: ops.Maximum | ops.ArgMax, module: Module, operands: Sequence[Signal]) -> Signal:
    return logic.build_max_tree(module, operands, return_index=isinstance(node, ops.ArgMax))
