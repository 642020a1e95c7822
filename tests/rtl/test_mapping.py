"""Yosys' counts against the prediction, the depth of stages, and the fit."""

import json
import re

import numpy as np
import pytest

from hwnleq.errors import CheckError, InputError
from hwnleq.ir.graph import Graph
from hwnleq.targets.fit import check_fit
from hwnleq.targets.parts import find_part
from hwnleq.targets.resources import Usage
from hwnleq.targets.target import Target
from hwnleq.toolchain import yosys
from hwnleq.toolchain.process import run_tool
from hwnleq.toolchain.yosys import build_yosys_command, map_design
from tests.random_graphs import make_random_graph
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_input,
    make_matrix,
    make_parallel_target,
    replace_in_file,
)


def test_the_prediction_holds_and_every_stage_is_short(tmp_path):
    target = make_parallel_target(2)
    plan = generate_design(make_random_graph(0), target, tmp_path)
    mapping = map_design(tmp_path, target)
    assert mapping.row.dsp == plan.predicted.dsp > 0
    assert mapping.row.lut == pytest.approx(plan.predicted.lut, rel=0.15)
    assert mapping.row.carry == pytest.approx(plan.predicted.carry, rel=0.15)
    assert sum(usage.carry for usage in mapping.layers.values()) == mapping.row.carry
    assert mapping.row.ff == pytest.approx(plan.predicted.ff, rel=0.15)
    for layer in plan.layers:
        assert mapping.layers.get(layer.name, Usage()).dsp == layer.predicted.dsp
    assert sum(usage.lut for usage in mapping.layers.values()) == mapping.row.lut
    assert mapping.stage_depth == 1


def test_groups_of_modules_count_as_yosys_does_on_the_whole_design(tmp_path, monkeypatch):
    generate_design(make_filter_graph(), target := make_parallel_target(2), tmp_path)
    script = ("read_verilog *.v", yosys._format_synth_command(target), "write_json whole.json")
    run_tool(build_yosys_command(*script), cwd=tmp_path, log=tmp_path / "log", timeout_s=600)
    whole = yosys.count_netlist(json.loads((tmp_path / "whole.json").read_bytes()), target)
    monkeypatch.setattr(yosys, "GROUP_WORK", 1500)
    assert map_design(tmp_path, target) == whole
    assert (tmp_path / "logs" / "yosys.log").read_text().count("Executing ABC9 pass") > 2


def test_manual_edit_is_counted_and_raises_the_stage_depth(tmp_path):
    """A multiplier and two adders in series, in three modules."""
    generate_design(make_filter_graph((1, 1)), make_parallel_target(), tmp_path)
    (tmp_path / "extra.v").write_text(
        "module times(input [7:0] a, output [15:0] y); assign y = a * a; endmodule\n"
        "module plus(input [7:0] a, b, output [7:0] y); assign y = a + b; endmodule\n"
    )
    planted = """
        wire [15:0] square; wire [7:0] longer;
        times u_times (.a(symbol), .y(square));
        plus u_plus (.a(square[15:8]), .b(symbol), .y(longer));
    """
    replace_in_file(tmp_path / "hwnleq_lane.v", ");", f");{planted}")
    replace_in_file(tmp_path / "hwnleq_lane.v", ".x(symbol)", ".x(longer)")
    mapping = map_design(tmp_path, make_parallel_target())
    assert mapping.row.dsp == 1
    assert (mapping.stage_depth, mapping.deepest_module) == (3, "hwnleq_lane")


def test_fit_error_suggests_lanes_and_a_part():
    target = Target(lanes=32)
    check_fit(Usage(dsp=4272, lut=425_280), target, "Yosys")
    with pytest.raises(CheckError) as error:
        check_fit(Usage(dsp=100, lut=600_000), target, "Yosys")
    assert error.value.exit_status == 1
    for words in ("600,000 LUTs of 425,280", "hardware.lanes = 22", "hardware.part = xcku115"):
        assert words in str(error.value)
    assert "DSP" not in str(error.value)


@pytest.mark.parametrize(
    ("part", "expected"),
    [("xc7z020", 2 * (1 + 3 + 4 + 5) + 1), ("xczu28dr", 2 * (1 + 2 + 2 + 3) + 1)],
)
def test_each_carry_chain_takes_whole_blocks_of_the_family(part, expected, tmp_path):
    """Two instances of adders of 4, 9, 16 and 17 bits, and one more of 4 bits."""
    (tmp_path / "hwnleq_top.v").write_text("""
        module adders(input [45:0] a, b, output [45:0] y);
          assign y = {a[45:29] + b[45:29], a[28:13] + b[28:13], a[12:4] + b[12:4], a[3:0] + b[3:0]};
        endmodule
        module hwnleq_top(input [95:0] a, b, output [95:0] y);
          adders u_low (a[45:0], b[45:0], y[45:0]);
          adders u_high (a[91:46], b[91:46], y[91:46]);
          assign y[95:92] = a[95:92] + b[95:92];
        endmodule
    """)
    assert map_design(tmp_path, Target(find_part(part))).row.carry == expected


def test_a_design_within_the_luts_does_not_fit_without_enough_carry_blocks():
    check_fit(Usage(lut=400_000, carry=53_160), Target(lanes=9), "Yosys")
    with pytest.raises(CheckError, match=r"counts 66,000 carry blocks of 53,160\. .*lanes = 7"):
        check_fit(Usage(lut=400_000, carry=66_000), Target(lanes=9), "Yosys")


def test_a_suggested_part_has_enough_carry_blocks_in_its_own_unit():
    """54,000 CARRY8 may need 108,000 CARRY4, so the 54,650 of an xc7z045 are too few."""
    with pytest.raises(CheckError, match=r"hardware\.part = xc7vx690t"):
        check_fit(Usage(carry=54_000), Target(), "Yosys")


def test_use_dsp_follows_the_plan(tmp_path):
    plan = generate_design(make_network(6, 6), make_parallel_target(), tmp_path)
    text = (tmp_path / "hwnleq_dense.v").read_text()
    attributes = {
        name: value for value, name in re.findall(r'use_dsp = "(\w+)" \*\) reg .*\] (\w+);', text)
    }
    statements = dict(re.findall(r"(\w+) <= (.*);", text))
    products = {name for name, expression in statements.items() if " * " in expression}
    fabric_adders = {
        name
        for name, expression in statements.items()
        if re.search(" [-+] ", expression) and not products & set(re.findall(r"\w+", expression))
    }
    assert len(products) == plan.predicted.dsp > 0 > plan.steps["shift_and_add"]
    assert {name for name in attributes if attributes[name] == "yes"} == products
    assert {name for name in attributes if attributes[name] == "no"} >= fabric_adders


def make_network(inputs, outputs):
    weights = np.random.default_rng(0).integers(-127, 128, (inputs, outputs))
    return Graph({"scores": make_matrix(make_input(inputs), weights)})


def test_oversized_designs_are_rejected_before_any_file_is_written(tmp_path):
    small_part = find_part("xc7z020")
    with pytest.raises(CheckError, match=r"the prediction counts .* LUTs of 53,200"):
        generate_design(make_network(12, 12), Target(small_part, lanes=64), tmp_path)
    with pytest.raises(CheckError, match=r"hardware\.lanes = 1"):
        generate_design(make_network(242, 230), Target(lanes=32), tmp_path)
    with pytest.raises(InputError, match="the limit is 20,000"):
        generate_design(make_network(242, 230), make_parallel_target(), tmp_path)
    assert not list(tmp_path.iterdir())
    assert generate_design(make_network(12, 12), Target(small_part, lanes=4), tmp_path).lanes == 4
