"""Runs the scenarios of board.py in Icarus Verilog."""

from pathlib import Path

import numpy as np
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from hwnleq.ir.interpreter import run_switched_graphs


def run_scenarios(directory, name_pattern, monkeypatch):
    """`directory` holds rtl/ and the scenarios' inputs. Returns the number of scenarios passed."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    runner, options = get_runner("icarus"), {"hdl_toplevel": "hwnleq_top"}
    options |= {"build_dir": directory / "build", "timescale": ("1ns", "1ns")}
    runner.build(sources=sorted(directory.glob("rtl/*.v")), always=True, **options)
    results = runner.test(
        "board",
        test_dir=directory,
        test_filter=name_pattern,
        extra_env={"PYTHONDONTWRITEBYTECODE": "1", "COCOTB_REWRITE_ASSERTION_FILES": ""},
        **options,
    )
    count, failure_count = get_results(results)
    return count - failure_count


def count_switch_mismatches(result, graphs, codes):
    """Compare a result of `switch_in_mid_stream` with the reference, transients included."""
    switches = result["switches"]
    assert (np.diff([0, *switches, len(codes)]) > 0).all(), "a switch missed the stream"
    expected = run_switched_graphs(zip(graphs, np.split(codes, switches), strict=True))
    return int(np.any([(result[name] != expected[name]).any(1) for name in expected], 0).sum())
