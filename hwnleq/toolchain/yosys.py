"""Mapping the Verilog to a Xilinx family with Yosys, and counting the cells by layer."""

import json
import re
import sys
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hwnleq.errors import ToolError
from hwnleq.progress import show_task
from hwnleq.targets.parts import Part
from hwnleq.targets.resources import STREAM_LAYER, ResourceRow, Usage
from hwnleq.targets.target import Target
from hwnleq.threads import get_cpu_limit
from hwnleq.toolchain.design_files import RTL_TOP, create_rtl_workspace
from hwnleq.toolchain.process import run_tool
from hwnleq.toolchain.yosys_paths import Cell, Netlist, find_deepest_stage, is_primitive
from hwnleq.toolchain.yosys_result import YosysResult

TIMEOUT_S = 3600
# Modules times wire bits per group. At this size, traversal costs as much as another worker.
GROUP_WORK = 300_000

# The resources of each primitive. Wide multiplexers (MUXF7 and up) use no LUT.
_PRIMITIVES = {
    r"DSP48E[12]": {"dsp": 1},
    r"LUT[1-6]|INV|SRL16E|SRLC32E|RAM(32|64)X1S": {"lut": 1},
    r"RAM(32|64)X1D|RAM128X1S": {"lut": 2},
    r"RAM(32|64)M|RAM128X1D|RAM256X1S": {"lut": 4},
    r"RAM32M16|RAM64M8|RAM32X16DR8|RAM64X8SW|RAM256X1D|RAM512X1S": {"lut": 8},
    r"FD[RSCP]E(_1)?|LD[CP]E": {"ff": 1},
    r"RAMB18E[12]": {"bram_18k": 1},
    r"RAMB36E[12]": {"bram_18k": 2},
    r"URAM288": {"uram": 1},
}
_CARRY_BITS = {"CARRY4": 4, "CARRY8": 8}


# Yosys terminates its process on an error, so it runs in a subprocess.
_YOSYS_MAIN = """import sys
from pyosys import libyosys as ys
design = ys.Design()
for command in sys.argv[1:]:
    ys.run_pass(command, design)
"""


def find_yosys() -> Path:
    """The directory of the pyosys package."""
    spec = find_spec("pyosys")
    if spec is None or spec.origin is None:
        raise ToolError("Yosys was not found. Install it with `pip install pyosys`.")
    return Path(spec.origin).parent


def build_yosys_command(*script: str) -> list[str]:
    find_yosys()
    return [sys.executable, "-P", "-c", _YOSYS_MAIN, *script]


def map_design(design_directory: Path, target: Target) -> YosysResult:
    return count_netlist(synthesize_netlist(design_directory, target), target)


def synthesize_netlist(design_directory: Path, target: Target) -> Netlist:
    """Without flattening, so that a module is mapped once however many lanes use it."""
    find_yosys()
    program = Path(__file__).with_name("yosys_groups.py")
    command = [sys.executable, "-P", str(program), _format_synth_command(target)]
    command += [str(GROUP_WORK), str(get_cpu_limit())]
    log = design_directory / "logs" / "yosys.log"
    with create_rtl_workspace(design_directory) as copy, show_task("Mapping with Yosys"):
        run_tool(command, cwd=copy, log=log, timeout_s=TIMEOUT_S, name="Yosys")
        parts = [json.loads(path.read_bytes()) for path in sorted(copy.glob("net-*.json"))]
    return parts[0] | {"modules": dict(ChainMap(*(part["modules"] for part in parts)))}


def count_netlist(netlist: Netlist, target: Target) -> YosysResult:
    modules = netlist["modules"]

    @cache
    def count_module(name: str) -> dict[str | None, Counter[str]]:
        """By layer; None stands for the layer of the module's instance."""
        if is_primitive(netlist, name):
            found = (n for pattern, n in _PRIMITIVES.items() if re.fullmatch(pattern, name))
            return {None: Counter(next(found, {}))}
        used: dict[str | None, Counter[str]] = defaultdict(Counter)
        used[None]["carry"] = count_carry_blocks(modules[name]["cells"].values(), target.part)
        for cell in modules[name]["cells"].values():
            layer = cell["attributes"].get("layer", "").strip()
            for owner, counts in count_module(cell["type"]).items():
                used[layer or owner].update(counts)
        return used

    layers: dict[str, Counter[str]] = defaultdict(Counter)
    for layer, counts in count_module(RTL_TOP).items():
        layers[layer or STREAM_LAYER].update(counts)
    total = sum(layers.values(), Counter())
    version = netlist["creator"].split()[1]
    row = ResourceRow(
        design="rtl",
        tool="yosys",
        stage="synthesis",
        part=target.part.name,
        **Usage.from_counts(total).model_dump(),
        uram=total["uram"],
        clock_ns=target.clock_ns,
        version=version,
        top=RTL_TOP,
    )
    stage = find_deepest_stage(netlist, RTL_TOP)
    return YosysResult(
        row=row,
        layers={layer: Usage.from_counts(counts) for layer, counts in layers.items()},
        mode=f"Yosys {version}, {_format_synth_command(target)}, not flattened",
        stage_depth=stage.depth,
        deepest_module=stage.module,
    )


def count_carry_blocks(cells: Iterable[Cell], part: Part) -> int:
    """Yosys emits CARRY4 for every family, so each chain is rounded up to blocks of `part`."""
    # By the net that would continue the chain: the net at CI, and the width of the cell.
    links = {
        cell["connections"]["CO"][-1]: (cell["connections"]["CI"][0], _CARRY_BITS[cell["type"]])
        for cell in cells
        if cell["type"] in _CARRY_BITS
    }
    block_count = 0
    for net in links.keys() - {carry_in for carry_in, _ in links.values()}:
        chain_bits = 0
        while net in links:
            net, bits = links.pop(net)
            chain_bits += bits
        block_count += -(-chain_bits // part.carry_bits)
    return block_count


def _format_synth_command(target: Target) -> str:
    return f"synth_xilinx -family {target.part.family} -top {RTL_TOP} -noiopad -noclkbuf"
