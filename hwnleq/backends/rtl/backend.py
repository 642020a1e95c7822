"""The RTL back end: from a graph to Verilog, its testbench and the plan that describes them."""

from collections import Counter
from pathlib import Path

from hwnleq.backends.protocol import Backend, check_design_size, is_folded
from hwnleq.backends.rtl.core import Core
from hwnleq.backends.rtl.dsp_allocation import build_balanced_core
from hwnleq.backends.rtl.folded.schedule import build_folded_core
from hwnleq.backends.rtl.plan import STEPS, LayerPlan, LoadablePlan, RtlPlan
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.backends.rtl.stream import StreamWrapper
from hwnleq.backends.rtl.verilog import write_sources, write_testbench
from hwnleq.backends.rtl.wiring import Wiring, is_wiring
from hwnleq.ir.equivalence import Check
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import count_transient_symbols, list_coefficients
from hwnleq.ir.ops import Ints, Node
from hwnleq.ir.output_selection import select_outputs
from hwnleq.targets.fit import check_fit, compute_utilization
from hwnleq.targets.resources import Usage
from hwnleq.targets.target import Target

PREDICTION_MARGIN = 1.3  # twice the cost model's error; below this utilization, Yosys decides


class RtlBackend(Backend[RtlPlan, RtlPlan]):
    def estimate(self, graph: Graph, target: Target) -> RtlPlan:
        """The plan that `generate` would return, with the predicted Yosys counts."""
        return _build_design(graph, target)[1]

    def generate(
        self, graph: Graph, target: Target, output_directory: Path, codes: Ints
    ) -> RtlPlan:
        """Raises CheckError, and writes nothing, if the design is predicted far over the part."""
        check_design_size(select_outputs(graph, target.outputs), target)
        stream, plan = _build_design(graph, target)
        if compute_utilization(plan.predicted, target.part) > PREDICTION_MARGIN:
            check_fit(plan.predicted, target, "the prediction")
        write_sources(stream, target, output_directory)
        write_testbench(stream, output_directory / "tb", codes)
        return plan

    def simulate(self, graph: Graph, directory: Path, codes: Ints | None = None) -> Check:
        """The testbench is self-checking: it uses the vectors that `generate` stored in tb/."""
        return simulate_design(directory)


def _build_design(graph: Graph, target: Target) -> tuple[StreamWrapper, RtlPlan]:
    graph = select_outputs(graph, target.outputs)
    wiring = Wiring(graph)
    core = (build_folded_core if is_folded(graph, target) else build_balanced_core)(wiring, target)
    stream = StreamWrapper(graph, core)
    total_cost = sum(core.definition.cost.values(), Counter(stream.predicted_usage.model_dump()))
    plan = RtlPlan(
        lanes=core.lanes,
        ii=core.ii,
        latency_cycles=stream.latency_cycles,
        input_bits=stream.input_port.word_bits,
        output_bits=stream.output_port.word_bits,
        layers=[_plan_layer(wiring, core, node) for node in graph.nodes],
        predicted=Usage.from_counts(total_cost),
    )
    if stream.is_loadable:
        plan.loadable = LoadablePlan(
            design_id=stream.design_id,
            coefficients=sum(each.values.size for each in list_coefficients(graph)),
            registers=core.registers.register_count,
            transient_symbols=count_transient_symbols(graph),
        )
    return stream, plan


def _plan_layer(wiring: Wiring, core: Core, node: Node) -> LayerPlan:
    dense, live = wiring.count_multiplications(node)
    predicted = Usage.from_counts(core.definition.cost.get(node.name, {}))
    steps = {**core.steps.get(node, {}), "zero": live - dense}
    steps["lanes"] = predicted.dsp - predicted.dsp // core.lanes
    return LayerPlan(
        name=node.name,
        operation=type(node).__name__,
        style="wiring" if is_wiring(node) else "folded" if steps.get("folded") else "parallel",
        multiplications=dense,
        steps={key: int(steps[key]) for key in STEPS if steps.get(key)},
        predicted=predicted,
    )
