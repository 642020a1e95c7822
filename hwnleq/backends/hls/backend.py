"""The HLS back end."""

from pathlib import Path

from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.hls.plan import HlsPlan
from hwnleq.backends.hls.predict_run import predict_run
from hwnleq.backends.hls.prediction import Prediction
from hwnleq.backends.hls.schedule import HlsSchedule
from hwnleq.backends.hls.summary import build_plan
from hwnleq.backends.protocol import Backend, check_design_size
from hwnleq.ir.equivalence import Check
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Ints
from hwnleq.ir.output_selection import select_outputs
from hwnleq.targets.target import Target


class HlsBackend(Backend[HlsPlan, Prediction]):
    def estimate(self, graph: Graph, target: Target) -> Prediction:
        graph = select_outputs(graph, target.outputs)
        return predict_run(graph, build_plan(HlsSchedule(graph, target)), target)

    def generate(
        self, graph: Graph, target: Target, output_directory: Path, codes: Ints
    ) -> HlsPlan:
        from hwnleq.backends.hls.project import write_project  # imports hls4ml, which is slow

        graph = select_outputs(graph, target.outputs)
        check_design_size(graph, target)
        return write_project(graph, target, output_directory, codes)

    def simulate(self, graph: Graph, directory: Path, codes: Ints | None = None) -> Check:
        return run_csim(graph, directory, codes)
