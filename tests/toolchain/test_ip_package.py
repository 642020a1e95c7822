"""package_ip.tcl and block_design.tcl under tclsh with stubs, against the generated Verilog."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.loadable.graphs import make_cascade_graph
from tests.manual import ROOT
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_parallel_target,
    replace_in_file,
    require_program,
)

pytestmark = [require_program("tclsh"), require_program("iverilog")]
STUBS = Path(__file__).with_name("ip_stubs.tcl")

# From the AMBA specifications: the signals that the master drives, then those of the slave.
BUS_SIGNALS = {
    "xilinx.com:interface:axis:1.0": ("TDATA TVALID TLAST", "TREADY"),
    "xilinx.com:interface:aximm:1.0": (
        "AWADDR AWVALID WDATA WSTRB WVALID BREADY ARADDR ARVALID RREADY",
        "AWREADY WREADY BRESP BVALID ARREADY RDATA RRESP RVALID",
    ),
    "xilinx.com:signal:clock:1.0": ("CLK", ""),
    "xilinx.com:signal:reset:1.0": ("RST", ""),
}
# Of AMD's cells: the master interfaces, the slave interfaces, the clock inputs and the resets.
CELL_PINS = {
    "processing_system7": ("M_AXI_GP0", "S_AXI_HP0", "M_AXI_GP0_ACLK S_AXI_HP0_ACLK", ""),
    "zynq_ultra_ps_e": (
        "M_AXI_HPM0_FPD",
        "S_AXI_HP0_FPD",
        "maxihpm0_fpd_aclk saxihp0_fpd_aclk",
        "",
    ),
    "axi_dma": (
        "M_AXIS_MM2S M_AXI_MM2S M_AXI_S2MM",
        "S_AXIS_S2MM S_AXI_LITE",
        "s_axi_lite_aclk m_axi_mm2s_aclk m_axi_s2mm_aclk",
        "axi_resetn",
    ),
    "proc_sys_reset": ("", "", "slowest_sync_clk", "ext_reset_in"),
}


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("designs")
    generate_design(make_filter_graph(), make_parallel_target(lanes=12), directory / "fixed")
    generate_design(make_cascade_graph(), make_parallel_target(), directory / "loadable")
    return directory


@pytest.fixture(params=["fixed", "loadable"])
def rtl(request, designs, tmp_path):
    """A design in a directory whose name has Tcl's special characters."""
    return shutil.copytree(designs / request.param, tmp_path / "a [run] $1 {x" / "rtl")


def run_script(script, working_directory, *arguments, **results):
    """Return the logged calls. Raises CalledProcessError if the script fails."""
    subprocess.run(
        ["tclsh", STUBS, script, *arguments],
        cwd=working_directory,
        env=os.environ | results,
        capture_output=True,
        text=True,
        check=True,
    )
    lines = (working_directory / "calls.tsv").read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines]


def list_arguments(calls, command):
    return [arguments for name, *arguments in calls if name == command]


def get_properties(calls):
    """The last value of each (object, property)."""
    properties = {}
    for name, value, owner in list_arguments(calls, "set_property"):
        pairs = re.findall(r"(\S+) (\S+)", value) if name == "-dict" else [(name, value)]
        properties |= {(owner, key.removeprefix("CONFIG.")): each for key, each in pairs}
    return properties


def elaborate_ports(calls):
    """(direction, bits) of each port, as Icarus Verilog elaborates the packaged files alone."""
    sources = [path for (path,) in list_arguments(calls, "source")]
    tops = [value for name, value, _ in list_arguments(calls, "set_property") if name == "top"]
    command = ["iverilog", "-s", tops[0], "-o", "/dev/stdout", *sources]
    compiled = subprocess.run(command, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    top_scope = compiled.stdout.split(".scope module")[1]
    ports = re.findall(r'\.port_info \d+ /(INPUT|OUTPUT) (\d+) "(\w+)"', top_scope)
    return {name: (direction, int(bits)) for direction, bits, name in ports}


def check_package(calls):
    ports, properties = elaborate_ports(calls), get_properties(calls)
    interfaces = [name for name, _ in list_arguments(calls, "ipx::add_bus_interface")]
    directions = {}
    for interface in interfaces:
        owner = f"core/{interface}"
        bus = properties[owner, "bus_type_vlnv"]
        assert properties[owner, "abstraction_type_vlnv"] == bus.replace(":1.0", "_rtl:1.0")
        step = 1 if properties[owner, "interface_mode"] == "slave" else -1
        for direction, signals in zip(("INPUT", "OUTPUT"), BUS_SIGNALS[bus][::step], strict=True):
            for signal in signals.split():
                port = properties.get((f"{owner}/{signal}", "physical_name"))
                assert port in (interface, f"{interface}_{signal.lower()}"), f"{owner}/{signal}"
                directions[port] = direction
    assert directions == {name: direction for name, (direction, _) in ports.items()}

    buses = properties["core/aclk/ASSOCIATED_BUSIF", "value"].split(":")
    assert sorted([*buses, "aclk", "aresetn"]) == sorted(interfaces)
    assert properties["core/aclk/ASSOCIATED_RESET", "value"] == "aresetn"
    assert properties["core/aresetn/POLARITY", "value"] == "ACTIVE_LOW"
    if "s_axi_araddr" in ports:
        block = f"map/{properties['core/s_axi', 'slave_memory_map_ref']}/reg0"
        assert int(properties[block, "range"]) == 2 ** ports["s_axi_araddr"][1] >= 4096
        assert int(properties[block, "width"]) == ports["s_axi_rdata"][1]
    assert calls[-2:] == [["ipx::save_core", "core"], ["close_project", "-delete"]]


def check_block_design(calls):
    """Every interface, clock and reset has exactly one connection, in the right direction."""
    ports, properties = elaborate_ports(calls), get_properties(calls)
    cells = {name: vlnv.split(":")[2] for *_, vlnv, name in list_arguments(calls, "create_bd_cell")}
    expected = [], [], [], []
    for cell, ip in cells.items():
        if ip == "hwnleq_top":
            pins = (
                "m_axis",
                "s_axis s_axi" if "s_axi_rdata" in ports else "s_axis",
                "aclk",
                "aresetn",
            )
        elif ip == "smartconnect":
            masters = (f"M{n:02}_AXI" for n in range(int(properties[cell, "NUM_MI"])))
            slaves = (f"S{n:02}_AXI" for n in range(int(properties[cell, "NUM_SI"])))
            pins = " ".join(masters), " ".join(slaves), "aclk", "aresetn"
        else:
            pins = CELL_PINS[ip]
        for paths, names in zip(expected, pins, strict=True):
            paths += [f"{cell}/{name}" for name in names.split()]
    masters, slaves, clocks, resets = expected
    links = list_arguments(calls, "connect_bd_intf_net")
    assert Counter(master for master, _ in links) == Counter(masters)
    assert Counter(slave for _, slave in links) == Counter(slaves)
    assert ["dma/M_AXIS_MM2S", "equalizer/s_axis"] in links
    assert ["equalizer/m_axis", "dma/S_AXIS_S2MM"] in links
    nets = list_arguments(calls, "connect_bd_net")
    assert Counter(load for _, load in nets) == Counter(clocks + resets)
    clock = "ps/FCLK_CLK0" if cells["ps"] == "processing_system7" else "ps/pl_clk0"
    assert {load for driver, load in nets if driver == clock} == set(clocks)

    for stream, memory, port in (
        ("c_m_axis_mm2s_tdata_width", "c_m_axi_mm2s_data_width", "s_axis_tdata"),
        ("c_s_axis_s2mm_tdata_width", "c_m_axi_s2mm_data_width", "m_axis_tdata"),
    ):
        assert int(properties["dma", stream]) == ports[port][1]
        assert int(properties["dma", memory]) in {32, 64, 128, 256, 512, 1024}
        assert int(properties["dma", memory]) >= ports[port][1]


def test_the_package_has_every_file_and_port(rtl, tmp_path):
    calls = run_script(rtl / "package_ip.tcl", tmp_path)
    check_package(calls)
    assert list_arguments(calls, "ipx::package_project")[0][1] == str(rtl.parent / "ip")


@pytest.mark.parametrize("board", ["pynq-z2", "rfsoc4x2", "zcu111"])
def test_the_block_design_is_fully_connected(board, rtl, tmp_path):
    calls = run_script(ROOT / "fpga" / "block_design.tcl", tmp_path, rtl, board, "125")
    check_block_design(calls)
    properties = get_properties(calls)
    assert f":{board}:part0:1.0" in properties["project", "board_part"]
    assert [value for (_, key), value in properties.items() if "FREQMHZ" in key] == ["125"]
    assert properties["project", "ip_repo_paths"] == str(tmp_path / "ip")
    assert (tmp_path / "hwnleq.bit").is_file() and (tmp_path / "hwnleq.hwh").is_file()


@pytest.mark.parametrize(
    ("name", "old", "new", "check"),
    [
        ("hwnleq_top.v", "wire aclk,", "wire aclk,\n  input wire s_axis_tuser,", check_package),
        ("package_ip.tcl", "{CLK aclk}", "{CLK clk}", check_package),
        ("package_ip.tcl", "m_axis axis master", "m_axis axis slave", check_package),
        ("package_ip.tcl", "*.v *.vh", "hwnleq_top.v", check_package),
        ("block_design.tcl", " equalizer/aresetn", "", check_block_design),
        ("block_design.tcl", "width $output_bits", "width $input_bits", check_block_design),
    ],
)
def test_a_planted_fault_fails_the_check(name, old, new, check, rtl, tmp_path):
    replace_in_file(rtl / name, old, new)
    script, *arguments = (
        ["package_ip.tcl"] if check is check_package else ["block_design.tcl", rtl, "pynq-z2"]
    )
    calls = run_script(rtl / script, tmp_path, *arguments)
    with pytest.raises(AssertionError):
        check(calls)


@pytest.mark.parametrize("rtl", ["loadable"], indirect=True)
@pytest.mark.parametrize(("old", "new"), [("wstrb ", ""), ("{1 << ", "{2 << ")])
def test_a_planted_fault_in_the_control_port_fails_the_check(old, new, rtl, tmp_path):
    replace_in_file(rtl / "package_ip.tcl", old, new)
    calls = run_script(rtl / "package_ip.tcl", tmp_path)
    with pytest.raises(AssertionError):
        check_package(calls)


@pytest.mark.parametrize(
    ("arguments", "results", "message"),
    [
        ([], {}, "RTL_DIRECTORY BOARD"),
        (["zed"], {}, "one of: pynq-z2, rfsoc4x2, zcu111"),
        (["pynq-z2", "fast"], {}, "positive number"),
        (["pynq-z2"], {"BOARD_VERSION": ""}, "Install its board files"),
        (["pynq-z2"], {"PROGRESS": "50%"}, "Implementation failed"),
        (["pynq-z2"], {"SLACK": "-0.1"}, "Timing is not met at 100 MHz"),
    ],
)
def test_no_overlay_is_written_after_an_error(arguments, results, message, rtl, tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_script(rtl / "block_design.tcl", tmp_path, rtl, *arguments, **results)
    assert message in failure.value.stderr.splitlines()[0]
    assert not (tmp_path / "hwnleq.bit").exists()


def test_an_earlier_build_is_not_overwritten(rtl, tmp_path):
    (tmp_path / "project").mkdir()
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_script(rtl / "block_design.tcl", tmp_path, rtl, "pynq-z2")
    assert "Run in an empty directory" in failure.value.stderr.splitlines()[0]


def test_a_stream_wider_than_the_dma_is_refused(tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(lanes=65), rtl := tmp_path / "rtl")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_script(rtl / "block_design.tcl", tmp_path, rtl, "zcu111")
    assert "m_axis_tdata has 2048 bits" in failure.value.stderr.splitlines()[0]
