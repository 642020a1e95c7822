"""A new operation needs one emitter, and a missing emitter is a clear error."""

import numpy as np
import pytest

from hwnleq.backends.rtl.adder_tree import Term, sum_terms
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.emitters import emit_operation
from hwnleq.backends.rtl.logic import build_max_tree
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.targets.target import Target
from tests.rtl.designs import (
    generate_design,
    make_input,
    make_matrix,
    make_parallel_target,
    require_program,
)

FOLDED = Target(multipliers=2)


class Absolute(ops.GroupwiseLogic):
    def prove_bounds(self):
        return np.zeros(self.inputs[0].size, int), np.abs(self.inputs[0].bounds).max(axis=0)

    def evaluate_block(self, *blocks):
        return np.abs(blocks[0])


@emit_operation.register
def emit_absolute(node: Absolute, module, operands):
    negated = sum_terms(module, [Term(operands[0], sign=-1)])
    return build_max_tree(module, [operands[0], negated], return_index=False)


class Unregistered(ops.GroupwiseLogic):
    prove_bounds = Absolute.prove_bounds
    evaluate_block = Absolute.evaluate_block


def make_graph(operation):
    sums = make_matrix(make_input(3), np.arange(-17, 19, 3).reshape(3, 4))
    return Graph({"soft": operation(name="toy", inputs=(sums,))})


@require_program("iverilog")
@pytest.mark.parametrize("target", [make_parallel_target(2), FOLDED])
def test_one_emitter_serves_both_schedules(target, tmp_path):
    plan = generate_design(make_graph(Absolute), target, tmp_path, symbols=40)
    assert (plan.ii > 1) == (target is FOLDED)
    assert simulate_design(tmp_path, "icarus").status == "pass"


@pytest.mark.parametrize("target", [make_parallel_target(), FOLDED])
def test_a_missing_emitter_names_the_operation_and_the_registry(target):
    with pytest.raises(NotImplementedError, match=r"Unregistered.*emit_operation"):
        RtlBackend().estimate(make_graph(Unregistered), target)
