"""The RTL cost model against Yosys.

    python benchmarks/cost_model.py [MODEL.onnx ...] [--lanes N] [--part NAME]

Without models it takes random graphs. The cost model counts structure, and has no parameter that
was fitted to these.
"""

import argparse
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.targets.settings import HardwareSettings
from hwnleq.targets.target import resolve_target
from hwnleq.toolchain.yosys import map_design

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.random_graphs import make_random_graph

SEEDS = (100, 101, 102, 105)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--part", default=HardwareSettings().part)
    arguments = parser.parse_args()
    target = resolve_target(HardwareSettings(lanes=arguments.lanes, part=arguments.part))
    graphs = {str(path): read_model(path).graph for path in arguments.models}

    print("Each cell is predicted / Yosys (error).\n")
    print("| Design | DSP | LUT | Carry | FF | CPU s, predicted / Yosys | Deepest stage |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, graph in (graphs or {f"random {s}": make_random_graph(s) for s in SEEDS}).items():
        start_s = time.process_time()
        predicted = RtlBackend().estimate(graph, target).predicted
        plan_s, start_s = time.process_time() - start_s, get_child_cpu_s()
        with TemporaryDirectory() as scratch:
            RtlBackend().generate(graph, target, Path(scratch), make_stress_inputs(graph, 1))
            mapping = map_design(Path(scratch), target)
        pairs = [
            (getattr(predicted, key), getattr(mapping.row, key))
            for key in ("dsp", "lut", "carry", "ff")
        ]
        cells = [
            f"{estimate:,} / {actual:,} ({(estimate - actual) / max(actual, 1):+.1%})"
            for estimate, actual in pairs
        ]
        cells += [f"{plan_s:.2f} / {get_child_cpu_s() - start_s:.0f}", str(mapping.stage_depth)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(
        f"\nPeak memory of Yosys: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB"
    )


def get_child_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    main()
