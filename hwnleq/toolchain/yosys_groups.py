"""Maps the Verilog in the working directory: `yosys_groups.py SYNTH_COMMAND GROUP_WORK MAX_JOBS`.

For every module that it maps to LUTs, Yosys traverses all the others. So modules are mapped in
groups, module in a process that holds the rest as black boxes, and writes `net-<group_index>.json`.
The groups follow from the design alone, so the counts do not depend on the group_index of cores.
"""

import os
import shutil
import sys
from multiprocessing import get_context
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from pyosys import libyosys as yosys


def main(synth: str, group_work: int, max_jobs: int) -> None:
    design = yosys.Design()
    _run_passes(design, "read_verilog *.v", f"{synth} -run :prepare")
    groups = _partition_modules(design, group_work)
    running: dict[Any, tuple[BaseProcess, int]] = {}

    def join_next_worker() -> None:
        child, group_index = running.pop(wait(running)[0])
        child.join()
        with Path(f"net-{group_index}.log").open("rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        sys.stdout.flush()
        if child.exitcode:
            os._exit(abs(child.exitcode))  # without waiting for the others, which our caller ends

    for group_index in range(len(groups)):
        if len(running) == max_jobs:
            join_next_worker()
        child = get_context("fork").Process(
            target=_map_group, args=(design, groups, group_index, synth)
        )
        child.start()
        running[child.sentinel] = child, group_index
    while running:
        join_next_worker()


def _partition_modules(design: Any, group_work: int) -> list[list[Any]]:
    """The largest modules first, so that no core is left with one at the end."""
    modules = [module for module in design.modules_.values() if not module.get_blackbox_attribute()]
    bits = [sum(wire.width for wire in module.wires_.values()) for module in modules]
    groups: list[list[Any]] = []
    group_bits = 0
    for size, module in sorted(zip(bits, modules, strict=True), key=lambda pair: -pair[0]):
        if not groups or (len(groups[-1]) + 1) * (group_bits + size) > group_work:
            groups.append([])
            group_bits = 0
        groups[-1].append(module)
        group_bits += size
    return groups


def _map_group(design: Any, groups: list[list[Any]], group_index: int, synth: str) -> None:
    with Path(f"net-{group_index}.log").open("wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    for group in groups[:group_index] + groups[group_index + 1 :]:
        for module in group:
            module.makeblackbox()
    names = [module.name.str() for module in groups[group_index]]
    has_memory = any(module.has_memories() for module in groups[group_index])
    _run_passes(
        design,
        f"{synth} -run prepare:map_memory",
        # Two shortcuts that change no count. Yosys is slow to lay out a block RAM's contents,
        "setparam -set INIT 0 t:$mem_v2 a:rom_style=block %i",
        f"{synth} -run {'map_memory' if has_memory else 'map_ffram'}:map_luts",
        # and it also traverses the cells of its library that nothing uses.
        "delete =A:blackbox =A:whitebox %u =t:* %M %d",
        "read_verilog -lib -specify -nooverwrite +/xilinx/cells_sim.v",
        f"{synth} -run map_luts:check",  # its checks would drop what the top no longer reaches
        "stat *",
        f"json -o net-{group_index}.json *",
    )
    if len(design.selected_unboxed_modules()) != len(names):
        sys.exit(f"ERROR: Yosys dropped one of the modules {', '.join(names)}.")


def _run_passes(design: Any, *commands: str) -> None:
    for command in commands:
        yosys.run_pass(command, design)
    yosys.log_flush()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
