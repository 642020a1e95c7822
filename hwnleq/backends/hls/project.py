"""Writing the hls4ml project of a graph. No compiler or vendor tool is needed for it."""

import hashlib
import json
import re
import textwrap
from functools import partial
from importlib.metadata import version
from pathlib import Path

import hls4ml
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hwnleq.backends.coefficient_file import write_coefficient_file
from hwnleq.backends.hls import vectors
from hwnleq.backends.hls.firmware import Firmware, format_integer_type, format_signal_type
from hwnleq.backends.hls.linking import BUILD_SCRIPT_NAME, CONFIG_NAME
from hwnleq.backends.hls.plan import HlsPlan
from hwnleq.backends.hls.schedule import MAX_UNROLLED, HlsSchedule, make_identifier
from hwnleq.backends.hls.summary import build_plan
from hwnleq.files import replacing, write_text
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Format, Ints, Node
from hwnleq.targets.target import Target
from hwnleq.toolchain.design_files import HLS_TOP

HLS4ML_FILES = Path(hls4ml.__file__).parent / "templates"
STATIC_FILES = Path(__file__).parent / "templates" / "static"
COMPLEX_DECLARATION = re.compile(rb"namespace std \{\s*template<typename _Tp> class complex;\s*\}")
ROM_BINDING = re.compile(rb"#pragma HLS \w+ variable=weights (core|type)=ROM_.*", re.IGNORECASE)
TEMPLATE_OUTPUTS = {
    "project.tcl.j2": "project.tcl",
    "test.cpp.j2": f"{HLS_TOP}_test.cpp",
    "bridge.cpp.j2": f"{HLS_TOP}_bridge.cpp",
    "top.cpp.j2": f"firmware/{HLS_TOP}.cpp",
    "top.h.j2": f"firmware/{HLS_TOP}.h",
    "defines.h.j2": "firmware/defines.h",
    "parameters.h.j2": "firmware/parameters.h",
    "layers.h.j2": "firmware/layers.h",
}


def write_project(graph: Graph, target: Target, output_directory: Path, codes: Ints) -> HlsPlan:
    """Write a new project. `codes`, [symbols, elements], are the inputs of its testbench."""
    schedule = HlsSchedule(graph, target)
    firmware, plan = Firmware(schedule), build_plan(schedule)
    templates = _create_environment(firmware, plan)
    _copy_libraries(output_directory, target.hls_backend)
    if ports := firmware.coefficient_ports.values():
        values = np.concatenate([port.coefficients.values for port in ports])
        write_coefficient_file(output_directory, firmware.design_id, values)
        kernels = output_directory / "firmware" / "nnet_utils" / "nnet_dense_resource.h"
        kernels.write_bytes(ROM_BINDING.sub(b"// The weights are in RAM.", kernels.read_bytes()))
    for template, path in TEMPLATE_OUTPUTS.items():
        write_text(output_directory / path, templates.get_template(template).render().lstrip())
    for constants in firmware.constants:
        text = templates.get_template("weights.h.j2").render(constants=constants)
        write_text(output_directory / "firmware" / "weights" / f"{constants.name}.h", text)
    for layer in firmware.hls4ml_layers:
        with replacing(output_directory / "qonnx" / f"{layer.symbol}.onnx") as scratch:
            scratch.write_bytes(layer.model.SerializeToString())
    # The stamp names the compiled library, so that another design's is never loaded.
    sources = sorted(path for path in (output_directory / "firmware").rglob("*") if path.is_file())
    stamp = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    for name in (CONFIG_NAME, BUILD_SCRIPT_NAME):
        write_text(
            output_directory / name, templates.get_template(f"{name}.j2").render(stamp=stamp)
        )
    vectors.write_vectors(graph, output_directory / "tb_data", vectors.select_sample(codes))
    return plan


def _copy_libraries(output_directory: Path, backend: str) -> None:
    """hls4ml's headers and build scripts; its Vitis files replace some of its Vivado ones."""
    for path in STATIC_FILES.rglob("*"):
        if path.is_file():
            _copy_file(path, output_directory / path.relative_to(STATIC_FILES))
    for base in (HLS4ML_FILES / "vivado", HLS4ML_FILES / backend):
        for path in (*base.glob("ap_types/**/*.h"), *base.glob("nnet_utils/*.h")):
            _copy_file(path, output_directory / "firmware" / path.relative_to(base))
        for path in (*base.glob("build_*.tcl"), *base.glob("vivado_synth.tcl")):
            _copy_file(path, output_directory / path.name)
    (output_directory / "firmware" / "weights").mkdir(exist_ok=True)  # build_prj.tcl adds it


def _copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    text = source.read_bytes()
    # The ap types declare std::complex themselves, which clang's library (macOS) rejects.
    destination.write_bytes(COMPLEX_DECLARATION.sub(b"#include <complex>", text))


def _create_environment(firmware: Firmware, plan: HlsPlan) -> Environment:
    schedule = firmware.schedule
    templates = Environment(
        loader=PackageLoader("hwnleq.backends.hls"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {
        "firmware": firmware,
        "schedule": schedule,
        "graph": schedule.graph,
        "target": schedule.target,
        "plan": plan,
        "version": version("hwnleq"),
        "compared": vectors.get_comparison_masks(schedule.graph),
        "partition_limit": max(MAX_UNROLLED, *(n.size * plan.lanes for n in schedule.graph.nodes)),
    }
    templates.filters |= {
        "symbol": schedule.symbols.__getitem__,
        "emit_body": partial(_emit_body, templates),
        "operation": lambda node: type(node).__name__,
        "signal_type": format_signal_type,
        "integer_type": format_integer_type,
        "counter_type": lambda maximum: format_signal_type(Format.from_range(0, maximum)),
        "identifier": make_identifier,
        "plain_type": lambda values: "int" if np.abs(values).max() < 2**31 else "long long",
        "quoted": json.dumps,  # ASCII on one line, so that a user's text stays text
        "numbers": _format_numbers,
        "bit_string": lambda mask: textwrap.wrap("".join(np.where(mask, "1", "0")), 88),
        "digest": vectors.compute_digests,
    }
    return templates


def _emit_body(templates: Environment, node: Node) -> str:
    operation = type(node).__name__
    emitter = getattr(templates.get_template("emitters.j2").module, operation, None)
    if emitter is None:
        raise NotImplementedError(
            f"Node {node.name}: the HLS back end has no emitter for {operation}. Add a macro "
            f"named {operation} to backends/hls/templates/emitters.j2."
        )
    return str(emitter(node))


def _format_numbers(values: Ints, per_line: int = 16) -> str:
    texts = [str(value) for value in values.ravel().tolist()]
    return ",\n".join(", ".join(texts[k : k + per_line]) for k in range(0, len(texts), per_line))
