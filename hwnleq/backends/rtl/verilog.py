"""Generation of the Verilog modules, the testbench and its vectors."""

import json
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hwnleq.backends.coefficient_file import write_coefficient_file
from hwnleq.backends.rtl.loadable.handover import TEMPLATE_CONSTANTS, describe_core
from hwnleq.backends.rtl.loadable.registers import LOAD_PORT_BITS
from hwnleq.backends.rtl.module import ModuleDefinition
from hwnleq.backends.rtl.stream import StreamWrapper, sanitize_name
from hwnleq.files import write_text
from hwnleq.ir import interpreter
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.loadable import load_reset_values, load_stress_values
from hwnleq.ir.ops import Ints
from hwnleq.targets.target import Target
from hwnleq.toolchain.design_files import VIVADO_SCRIPT

TEMPLATES = files("hwnleq.backends.rtl") / "templates"
_JINJA = Environment(
    loader=PackageLoader("hwnleq.backends.rtl"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def write_sources(stream: StreamWrapper, target: Target, directory: Path) -> None:
    library = stream.core.library
    for definition in library.modules.values():
        write_text(directory / f"{definition.name}.v", _format_module(definition))
    for stem in {"fifo", *library.templates}:
        copy_template(f"hwnleq_{stem}.v", directory)
    context = TEMPLATE_CONSTANTS | {
        "stream": stream,
        "target": target,
        "model": sanitize_name(stream.graph.name),
        "delay_symbols": stream.graph.delay_symbols,
        "version": version("hwnleq"),
        "registers": stream.core.registers,
        "load_port_bits": LOAD_PORT_BITS,
    }
    names = ["hwnleq_top.v", "README.md"]
    if stream.is_loadable:
        names.append("hwnleq_registers.h")
        copy_template("hwnleq_control.v", directory)
        values = stream.core.registers.encode_values(stream.graph)
        write_coefficient_file(directory, stream.design_id, values)
    for name in names:
        write_text(directory / name, _JINJA.get_template(f"{name}.j2").render(context))
    write_text(directory / "hwnleq_core.json", json.dumps(describe_core(stream)) + "\n")
    VIVADO_SCRIPT.copy_into(directory)
    for script in ("package_ip.tcl", "block_design.tcl", "hwnleq_driver.py"):
        copy_template(script, directory)


def write_testbench(stream: StreamWrapper, directory: Path, codes: Ints) -> None:
    """Pads `codes` with full-scale inputs to complete the last word and to fill the FIFO."""
    graph, lanes = stream.graph, stream.core.lanes
    words = max(-(-len(codes) // lanes), 3 * stream.fifo_capacity)
    codes = np.vstack([codes, make_stress_inputs(graph, words * lanes - len(codes))])
    _write_words(directory / "inputs.mem", stream.input_port.pack_words([codes]), words)
    stress_word = words - words // 8
    if stream.is_loadable:
        stressed, split = load_stress_values(graph), stress_word * lanes
        segments = (graph, codes[:split]), (stressed, codes[split:])
        rounds = [
            interpreter.run_switched_graphs(segments),
            interpreter.run_graph(load_reset_values(graph), codes),
        ]
        values = np.concatenate([stream.core.registers.encode_values(each) for each, _ in segments])
        _write_words(directory / "coefficients.mem", values.astype("<u4").tobytes(), len(values))
    else:
        rounds = [interpreter.run_graph(graph, codes)]
    expected = b"".join(stream.output_port.pack_words(list(each.values())) for each in rounds)
    _write_words(directory / "expected.mem", expected, words * len(rounds))
    context = {"stream": stream, "words": words, "stress_word": stress_word}
    testbench = _JINJA.get_template("hwnleq_tb.v.j2").render(context)
    write_text(directory / "hwnleq_tb.v", testbench)
    copy_template("hwnleq_sim.v", directory)


def copy_template(name: str, directory: Path) -> None:
    write_text(directory / name, (TEMPLATES / name).read_text(encoding="utf-8"))


def _write_words(path: Path, data: bytes, words: int) -> None:
    rows = np.frombuffer(data, np.uint8).reshape(words, -1)[:, ::-1]
    write_text(path, "".join(f"1{row.tobytes().hex()}\n" for row in rows))


def _format_module(definition: ModuleDefinition) -> str:
    body = "\n".join(definition.body).strip("\n").replace("\n\n\n", "\n\n")
    lines = [
        *(f"// {line}" for line in definition.comment.splitlines()),
        f"module {definition.name} (",
        ",\n".join(f"  {port}" for port in definition.ports),
        ");",
        *(f"  {line}".rstrip() for line in body.splitlines()),
        "endmodule\n",
    ]
    return "\n".join(lines)
