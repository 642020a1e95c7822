"""Vendor runs, with tclsh running the real scripts against stand-ins that record each command."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hls4ml.converters import link_existing_project

from hwnleq import progress
from hwnleq.backends.hls.linking import update_project_location
from hwnleq.backends.hls.project import write_project
from hwnleq.errors import CheckError, InputError, ToolError
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.targets.parts import find_part
from hwnleq.targets.target import Target
from hwnleq.toolchain.design_files import count_cosim_symbols
from hwnleq.toolchain.provenance import record_report_designs
from hwnleq.toolchain.vendor import run_vitis, run_vivado
from hwnleq.toolchain.vendor_results import collect_vendor_results
from tests.random_graphs import make_random_graph
from tests.rtl.designs import generate_design, make_filter_graph
from tests.toolchain.made_reports import box, csynth, timing, utilization

TCLSH = shutil.which("tclsh")
pytestmark = pytest.mark.skipif(TCLSH is None, reason="tclsh is not installed")


class Tools:
    def __init__(self, directory):
        self.directory = directory
        self.can("csynth.rpt", csynth("hwnleq_hls"))
        self.can("cosim.rpt", box([["RTL", "Status"]], [["VHDL", "NA"], ["Verilog", "Pass"]]))
        self.can("utilization_synthesized.rpt", utilization("Synthesized", dsp=6))
        self.can("utilization_routed.rpt", utilization(dsp=5))
        self.can("timing_routed.rpt", timing({"aclk": (3.2, 0.2)}))

    def can(self, name, text):
        (self.directory / name).write_text(text)

    def install(self, *programs):
        command = shlex.join([TCLSH, str(Path(__file__).with_name("stand_in.tcl"))])
        for program in programs:
            self.can(program, f'#!/bin/sh\nexec {command} "$@"\n')
            (self.directory / program).chmod(0o755)

    @property
    def commands(self):
        return (self.directory / "commands").read_text().splitlines()


@pytest.fixture
def tools(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("tools")
    monkeypatch.setenv("PATH", os.pathsep.join([str(directory), os.defpath]))
    monkeypatch.setenv("CANNED", str(directory))
    return Tools(directory)


@pytest.fixture
def run(tmp_path):
    directory = tmp_path / "a [run] of $mine {"
    (directory / "rtl/tb").mkdir(parents=True)
    (directory / "rtl/hwnleq_top.v").write_text("module hwnleq_top; endmodule\n")
    (directory / "rtl/tb/bench.v").write_text("module bench; endmodule\n")
    return directory


def add_hls(run, target):
    graph = make_random_graph(0, steps=1)
    write_project(graph, target, run / "hls", make_stress_inputs(graph, 16))
    return run / "hls"


def test_vivado_builds_the_rtl_out_of_context(tools, run, capsys):
    tools.install("vivado")
    with progress.shown():
        run_vivado(run / "rtl", "rtl", Target())
    assert tools.commands[1:6] == [
        "read_verilog ./hwnleq_top.v",
        "read_xdc -mode out_of_context clock.xdc",
        "get_ports aclk",
        "create_clock -name aclk -period 3.200 aclk",
        "synth_design -top hwnleq_top -part xczu28dr-ffvg1517-2-e -mode out_of_context",
    ]
    steps = [line for line in tools.commands if line.endswith("_design")]
    assert steps == ["opt_design", "place_design", "phys_opt_design", "route_design"]
    assert "synth_design" in capsys.readouterr().out
    found = {
        row.stage: (row.design, row.dsp, row.slack_ns) for row in collect_vendor_results(run).rows
    }
    assert found == {"synthesis": ("rtl", 6, None), "implementation": ("rtl", 5, 0.2)}


@pytest.mark.parametrize(
    ("part", "expected_site"), [("xczu28dr", "BUFGCE_X0Y100"), ("xc7z020", "BUFGCTRL_X0Y2")]
)
def test_the_clock_gets_a_source_buffer_of_the_part(part, expected_site, tools, run):
    tools.install("vivado")
    run_vivado(run / "rtl", "rtl", Target(find_part(part)))
    index = tools.commands.index(f"set_property HD.CLK_SRC {expected_site} aclk")
    assert index < tools.commands.index("place_design")


def test_the_command_in_the_readme_of_the_rtl_works_without_hwnleq(tools, tmp_path):
    tools.install("vivado")
    generate_design(make_filter_graph(), Target(), tmp_path / "rtl")
    (command,) = re.findall(
        r"^    (vivado .*out_of_context.*)", (tmp_path / "rtl/README.md").read_text(), re.M
    )
    (work := tmp_path / "vivado").mkdir()
    subprocess.run(command.split(), cwd=work, check=True)
    assert "create_clock -name aclk -period 3.200 aclk" in tools.commands
    assert {row.stage for row in collect_vendor_results(tmp_path).rows} == {
        "synthesis",
        "implementation",
    }
    # hwnleq has recorded nothing, so only the script's snapshot identifies the design.
    (tmp_path / "rtl/hwnleq_top.v").write_text("module hwnleq_top; endmodule\n")
    assert collect_vendor_results(tmp_path).rows == []


@pytest.mark.parametrize(
    ("backend", "programs", "arguments"),
    [
        ("vitis", ["vitis-run", "vitis_hls"], "--mode hls --tcl build_prj.tcl"),
        ("vitis", ["vitis_hls"], "-f build_prj.tcl"),
        ("vivado", ["vivado_hls"], "-f build_prj.tcl {reset=1 csim=1 synth=1 cosim=1"),
    ],
)
def test_hls_simulates_synthesizes_and_exports(tools, run, backend, programs, arguments):
    tools.install(*programs)
    target = Target(hls_backend=backend)
    directory = add_hls(run, target)
    before = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    run_vitis(directory, target)
    assert tools.commands[0].startswith(arguments)
    assert "set_part xczu28dr-ffvg1517-2-e" in tools.commands
    steps = [name for line in tools.commands if (name := line.split()[0]).endswith("_design")]
    assert steps == ["csim_design", "csynth_design", "cosim_design", "export_design"]
    assert before == {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    results = collect_vendor_results(run)
    assert [(row.design, row.stage, row.dsp) for row in results.rows] == [
        ("hls", "hls-estimate", 7)
    ]
    assert (results.cosim.status, results.cosim.symbols) == ("pass", 16)


@pytest.mark.parametrize(("backend", "program"), [("vitis", "vitis-run"), ("vivado", "vivado_hls")])
def test_hls4ml_builds_the_linked_project(tools, run, backend, program):
    tools.install(program)
    project = add_hls(run, Target(hls_backend=backend))
    update_project_location(project)
    link_existing_project(project).build(csim=False)
    assert [line for line in tools.commands if line.endswith("_design")] == ["csynth_design"]
    assert [(row.design, row.dsp) for row in collect_vendor_results(run).rows] == [("hls", 7)]


def test_vivado_builds_what_hls_made_and_only_that(tools, run):
    tools.install("vitis-run", "vivado")
    directory = add_hls(run, Target())
    with pytest.raises(InputError, match="--tool vitis` first"):
        run_vivado(directory, "hls", Target())
    run_vitis(directory, Target())
    run_vivado(directory, "hls", Target())
    assert {"read_verilog ./hwnleq_hls.v", "get_ports ap_clk"} <= set(tools.commands)
    assert (run / "vendor/hls/vivado/rom.dat").is_file()
    assert [row.design for row in collect_vendor_results(run).rows] == ["hls"] * 3
    with (directory / "firmware/hwnleq_hls.cpp").open("a") as source:
        source.write("// edited\n")
    with pytest.raises(InputError, match="since it last changed"):
        run_vivado(directory, "hls", Target())
    assert collect_vendor_results(run).cosim.status == "not run"


FAILED_COSIM_REPORT = box([["Verilog", "Fail", "NA"]])
COSIM_FOOTER = "ERROR: [COSIM 212-4] *** C/RTL co-simulation finished: FAIL ***\n"


@pytest.mark.parametrize(
    ("report", "log"),
    [
        (FAILED_COSIM_REPORT, "FAIL: 16 symbols, 3 mismatches: y first differs at symbol 2\n"),
        (FAILED_COSIM_REPORT, "ERROR: [COSIM 212-361] C TB post check failed, nonzero return\n"),
        (box([["Verilog", "Fail", 12]]), ""),
    ],
)
def test_cosim_mismatch_fails_and_survives_a_run_without_cosim(tools, run, report, log):
    tools.install("vitis-run")
    tools.can("cosim.rpt", report)
    tools.can("cosim.log", log + COSIM_FOOTER)
    project = add_hls(run, Target())
    with pytest.raises(CheckError, match="Co-simulation differs"):
        run_vitis(project, Target())
    run_vitis(project, Target(), cosim=False)
    assert sum(line.startswith("cosim_design") for line in tools.commands) == 1
    assert collect_vendor_results(run).cosim.status == "fail"


@pytest.mark.parametrize(
    ("report", "log", "cause"),
    [
        (FAILED_COSIM_REPORT, "ERROR: [COSIM 212-317] C++ compile error.\n", "212-317"),
        (FAILED_COSIM_REPORT, COSIM_FOOTER, "no log shows"),
        (box([["Verilog", "NA"]]), "", "no log shows"),
    ],
)
def test_cosim_tool_error_is_no_mismatch_and_keeps_earlier_results(tools, run, report, log, cause):
    def run_with_tool_error():
        tools.can("cosim.rpt", report)
        tools.can("cosim.log", log)
        with pytest.raises(ToolError, match=cause):
            run_vitis(project, Target())

    tools.install("vitis-run")
    project = add_hls(run, Target())
    run_with_tool_error()
    results = collect_vendor_results(run)
    assert (results.cosim.status, [row.dsp for row in results.rows]) == ("not run", [7])
    assert cause in results.cosim.detail
    tools.can("cosim.rpt", box([["Verilog", "Pass"]]))
    run_vitis(project, Target())
    results = collect_vendor_results(run)
    run_with_tool_error()
    assert collect_vendor_results(run) == results
    assert results.cosim.status == "pass"


def test_cosim_vectors_are_capped_in_the_work_directory_only(tools, run):
    tools.install("vitis-run")
    project = add_hls(run, Target())
    run_vitis(project, Target(), max_symbols=5)
    assert (collect_vendor_results(run).cosim.symbols, count_cosim_symbols(project)) == (5, 16)


@pytest.mark.parametrize(
    ("slacks", "error", "message"),
    [
        ({"hold_ns": -0.02}, CheckError, r"by 0\.02 ns \(hold\)"),
        ({"pulse_width_ns": -0.3}, CheckError, r"by 0\.3 ns \(pulse width\)"),
        ({"hold_ns": "NA"}, ToolError, "not confirmed"),
    ],
)
def test_every_timing_check_must_pass(tools, run, slacks, error, message):
    tools.install("vivado")
    tools.can("timing_routed.rpt", timing({"aclk": (3.2, 0.2)}, **slacks))
    with pytest.raises(error, match=message):
        run_vivado(run / "rtl", "rtl", Target())


def test_results_of_another_design_are_archived_and_return_with_it(tools, run):
    tools.install("vivado")
    top = run / "rtl/hwnleq_top.v"
    original = top.read_text()
    run_vivado(run / "rtl", "rtl", Target())
    top.write_text("module hwnleq_top(input aclk); endmodule\n")
    tools.can("utilization_routed.rpt", utilization(dsp=50))
    run_vivado(run / "rtl", "rtl", Target())
    assert {row.dsp for row in collect_vendor_results(run).rows} == {6, 50}
    top.write_text(original)
    assert {row.dsp for row in collect_vendor_results(run).rows} == {6, 5}


def test_copied_report_stays_with_the_design_that_it_was_recorded_for(run):
    (run / "timing.rpt").write_text(timing({"aclk": (3.2, 0.2)}))
    record_report_designs(run)
    assert [row.timing_met for row in collect_vendor_results(run).rows] == [True]
    (run / "rtl/hwnleq_top.v").write_text("module hwnleq_top(input aclk); endmodule\n")
    (run / "timing.rpt").rename(run / "renamed.rpt")
    (run / "new.rpt").write_text(utilization())
    record_report_designs(run)
    results = collect_vendor_results(run)
    assert [row.source for row in results.rows] == ["new.rpt"]
    assert "renamed.rpt" in results.notes[0]


def test_missed_timing_fails_and_keeps_the_figures(tools, run):
    tools.install("vivado")
    tools.can("timing_routed.rpt", timing({"aclk": (3.2, -0.4)}))
    with pytest.raises(CheckError, match=r"misses 312\.5 MHz by 0\.4 ns"):
        run_vivado(run / "rtl", "rtl", Target())
    assert -0.4 in [row.slack_ns for row in collect_vendor_results(run).rows]


def test_an_earlier_report_does_not_pass_for_a_missing_one(tools, run):
    tools.install("vivado")
    run_vivado(run / "rtl", "rtl", Target())
    (tools.directory / "utilization_routed.rpt").unlink()
    with pytest.raises(ToolError, match="without writing utilization_routed"):
        run_vivado(run / "rtl", "rtl", Target())


def test_a_run_that_fails_leaves_the_earlier_results_with_its_own_log(tools, run):
    tools.install("vivado")
    run_vivado(run / "rtl", "rtl", Target())
    before = collect_vendor_results(run).rows
    tools.can("vivado", "#!/bin/sh\necho ERROR: no licence; exit 1\n")
    with pytest.raises(ToolError, match="no licence"):
        run_vivado(run / "rtl", "rtl", Target())
    assert collect_vendor_results(run).rows == before != []
    assert "no licence" in (run / "vendor/rtl/vivado/run.log").read_text()
    assert [each.name for each in (run / "vendor/rtl").iterdir()] == ["vivado"]


def test_timeout_stops_the_tool(tools, run):
    tools.install("vivado")
    tools.can("hang", "")
    with pytest.raises(ToolError, match="timed out"):
        run_vivado(run / "rtl", "rtl", Target(), timeout_s=0.3)


def test_missing_tool_is_named_and_nothing_is_written(tools, run):
    with pytest.raises(ToolError, match="Cannot find vivado"):
        run_vivado(run / "rtl", "rtl", Target())
    assert not (run / "vendor").exists()


def test_results_survive_a_copy_but_not_an_edit(tools, run, tmp_path):
    tools.install("vivado")
    run_vivado(run / "rtl", "rtl", Target())
    copy = shutil.copytree(run, tmp_path / "copied back")
    assert collect_vendor_results(copy).rows == collect_vendor_results(run).rows != []
    (copy / "rtl/hwnleq_top.v").write_text("module hwnleq_top(input aclk); endmodule\n")
    results = collect_vendor_results(copy)
    assert results.rows == []
    assert "design has changed" in results.notes[0]


def test_stamp_without_a_library_digest_is_current(tools, run):
    tools.install("vivado")
    run_vivado(run / "rtl", "rtl", Target())
    sources = b"hwnleq_top.v\0" + (run / "rtl/hwnleq_top.v").read_bytes()
    (run / "vendor/rtl/vivado/sources.sha256").write_text(hashlib.sha256(sources).hexdigest())
    assert len(collect_vendor_results(run).rows) == 2


def test_truncated_report_in_a_run_becomes_a_note(run):
    (run / "rtl/util.rpt").write_text(utilization()[:-30])
    assert collect_vendor_results(run).notes[0].startswith("rtl/util.rpt is truncated")
