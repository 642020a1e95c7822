"""What the vendor's tools demand of a project, as far as it can be checked without them."""

import re
import subprocess
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hls4ml.backends import get_backend
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.backends.hls import schedule
from hwnleq.backends.hls.firmware import Firmware
from hwnleq.backends.hls.project import write_project
from hwnleq.backends.hls.reuse import choose_resource_folding
from hwnleq.backends.hls.schedule import MAX_UNROLLED, HlsSchedule
from hwnleq.backends.hls.summary import build_plan
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.targets.parts import find_part
from hwnleq.targets.target import Target
from tests.hls.projects import header, matrix, network, random_weights, source
from tests.random_graphs import make_random_graph


def generate_project(graph, target, project_directory):
    return write_project(graph, target, project_directory, make_stress_inputs(graph, 16))


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 20_000))
def test_hls4ml_accepts_every_reuse_factor(n_in, n_out, cycles):
    folding = choose_resource_folding(n_in, n_out, cycles)
    valid = get_backend("Vitis").get_valid_reuse_factors(folding.n_in, folding.n_out)
    assert folding.reuse_factor in valid
    assert folding.reuse_factor <= cycles
    assert (folding.n_in >= n_in) & (folding.n_out >= n_out)
    assert folding.multipliers * folding.reuse_factor == folding.n_in * folding.n_out


@pytest.mark.parametrize("budget", [2, 17, 256, 3000])
def test_a_large_network_is_folded_onto_the_budget(budget):
    plan = build_plan(HlsSchedule(network(100, 90), Target(multipliers=budget)))
    assert (plan.style, plan.notes) == ("dataflow", [])
    assert budget / 2 <= plan.multipliers <= budget
    assert plan.multipliers * plan.interval >= 2 * (100 * 90 + 90 * 4)
    assert {layer.strategy for layer in plan.layers} == {"Resource", None}


def test_a_small_network_shares_multipliers_in_one_pipeline(tmp_path):
    plan = generate_project(network(8, 8), Target(multipliers=50), tmp_path)
    assert (plan.style, plan.interval, plan.multipliers) == ("pipeline", 4, 48)
    assert (tmp_path / "firmware/parameters.h").read_text().count("reuse_factor = 4;") == 3
    assert "PIPELINE II=4 style=flp" in (tmp_path / "firmware/hwnleq_hls.cpp").read_text()


def test_a_large_layer_with_lanes_is_split_until_it_can_be_unrolled():
    graph = network(100, 90, density=0.1)
    firmware = Firmware(HlsSchedule(graph, Target(lanes=2)))
    sizes = [layer.folding.n_in * layer.folding.n_out for layer in firmware.hls4ml_layers]
    assert len(sizes) == 4
    assert max(sizes) <= MAX_UNROLLED
    weights = [node.weights for node in graph.nodes if isinstance(node, ops.Matrix)]
    assert build_plan(firmware.schedule).multipliers == 4 * sum(map(np.count_nonzero, weights))


def test_dead_units_are_not_stored(tmp_path):
    first, second = random_weights((6, 5)), random_weights((5, 2))
    first[2] = first[:, 0] = second[3] = 0
    graph = Graph({"soft": matrix("second", matrix("first", source(6), first), second)})
    generate_project(graph, Target(), tmp_path)
    size, numbers = re.search(
        r"\[(\d+)\] = \{([^}]*)\};", header(tmp_path, "first_weight").read_text()
    ).groups()
    kept = first[np.ix_([0, 1, 3, 4, 5], [1, 2, 4])].ravel().tolist()
    assert (int(size), list(map(int, numbers.split(",")))) == (15, kept)


@pytest.mark.parametrize(
    ("graph", "target", "note"),
    [
        (network(), Target(multipliers=1), "takes 4 where the budget is 1"),
        (network(2100), Target(), "window keeps 4,200 values in registers"),
        (
            network(200, 90),
            Target(multipliers=12_000, part=find_part("xcvu13p")),
            "bits of weights",
        ),
        (network(100, 90), Target(part=replace(find_part("xc7z020"), bram_18k=3)), "block RAMs"),
    ],
)
def test_exceeded_limits_are_noted(graph, target, note):
    (actual,) = build_plan(HlsSchedule(graph, target)).notes
    assert note in actual


@pytest.mark.parametrize("seed", range(20))
def test_dataflow_tasks_form_a_chain(seed, monkeypatch):
    """A channel has one writer and one reader, and none bypasses a task."""
    monkeypatch.setattr(schedule, "MAX_UNROLLED", 0)
    graph = make_random_graph(seed, steps=8)
    stages = HlsSchedule(graph, Target(multipliers=1)).dataflow_stages
    assert len(stages) > 1
    assert sorted(n.name for s in stages for n in s.nodes) == sorted(n.name for n in graph.nodes)
    for stage in stages:
        known = {*stage.inputs, *stage.nodes}
        assert {source for node in stage.nodes for source in node.inputs} <= known
        assert set(stage.outputs or graph.outputs.values()) <= known
    assert all(a.outputs == b.inputs != [] for a, b in pairwise(stages))


@pytest.mark.parametrize("target", [Target(multipliers=4), Target(lanes=2, hls_backend="vivado")])
def test_the_sources_parse_as_synthesis_reads_them(target, tmp_path, monkeypatch):
    """With __SYNTHESIS__ defined, and with each variable that a pragma names put to use."""
    monkeypatch.setattr(schedule, "MAX_UNROLLED", 8)
    generate_project(make_random_graph(0, steps=21), target, tmp_path)
    firmware, pragma = tmp_path / "firmware", r"#pragma HLS .*\b(?:variable|port)=(\w+).*"
    pragma_count = 0
    for path in (firmware / "hwnleq_hls.cpp", firmware / "layers.h"):
        text, count = re.subn(pragma, r"(void)sizeof(\1);", path.read_text())
        path.write_text(text)
        pragma_count += count
    assert pragma_count > 50
    (firmware / "hwnleq_probes.h").unlink()
    # The vendor's own types and streams need the vendor's compiler in this mode.
    stream = "namespace hls { template <class T> struct stream { T read(); void write(T); }; }"
    (tmp_path / "testbench/fast_types/hls_stream.h").write_text(f"#pragma once\n{stream}")
    options = ["-std=c++17", "-fsyntax-only", "-D__SYNTHESIS__", "-DHWNLEQ_STREAMS=2"]
    command = ["g++", *options, "-Itestbench/fast_types", "firmware/hwnleq_hls.cpp"]
    parsed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert parsed.returncode == 0, parsed.stderr[:2000]


def test_every_operation_needs_an_emitter(tmp_path):
    class Minimum(ops.Maximum):
        pass

    graph = Graph({"least": Minimum(name="least", inputs=(source(4),), group=2)})
    with pytest.raises(NotImplementedError, match="no emitter for Minimum"):
        generate_project(graph, Target(), tmp_path)


def test_pragmas_depend_on_the_tool(tmp_path):
    texts = {}
    for backend in ("vitis", "vivado"):
        generate_project(network(), Target(hls_backend=backend, clock_mhz=250), tmp_path / backend)
        paths = ["project.tcl", "build_prj.tcl", "firmware/hwnleq_hls.cpp", "firmware/layers.h"]
        texts[backend] = "".join((tmp_path / backend / path).read_text() for path in paths)
        assert "set clock_period 4\n" in texts[backend]
        assert "#pragma HLS RESET variable=history" in texts[backend]
    assert ["style=flp" in text for text in texts.values()] == [True, False]
    assert ["enable_flush" in text for text in texts.values()] == [False, True]
