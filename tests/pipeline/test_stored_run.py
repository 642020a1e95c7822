"""A run directory of schema 1, which every later release must open. Never write it again.

It is a whole run of `tiny.SETTINGS`, less its capture, hls/, the page and the tools' logs.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hwnleq
from tests.pipeline.tiny import read_report

STORED = Path(__file__).parent / "schema-1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def test_it_is_up_to_date_and_reports_the_same(stored, executed_stages):
    hwnleq.run(stored, stored, until="export")
    assert not executed_stages and (stored / "report.html").is_file()
    expected, actual = read_report(STORED / "run"), read_report(stored)
    for key in ("schema", "model", "multiplications", "throughput"):
        assert actual[key] == expected[key]
    for name in ("linear", "float", "pruned", "fixed"):
        assert actual["quality"][name].items() >= expected["quality"][name].items()
    assert actual["checks"]["rtl"]["status"] == "pass"


def test_its_carry_blocks_are_not_counted_until_synth_runs(stored, executed_stages):
    assert hwnleq.report(stored).report.mapping.row.carry is None
    assert "Carry blocks: not counted" in (stored / "report.html").read_text()
    mapping = hwnleq.synth(stored).report.mapping
    assert "yosys" in executed_stages and "train" not in executed_stages
    assert mapping.row.carry == read_report(stored)["resources"][-1]["carry"] > 0


def test_compare_reads_it():
    actual = [(row.tool, row.lut) for row in hwnleq.compare(STORED / "run").rows]
    assert actual == [(row["tool"], row["lut"]) for row in read_report(STORED / "run")["resources"]]


def test_apply_gives_the_same_symbols():
    with np.load(STORED / "applied.npz") as expected:
        actual = hwnleq.apply(STORED / "run", expected["rx"])
        assert np.array_equal(actual.symbols, expected["symbols"])
        assert (
            np.mean(actual.soft != expected["soft"]) < 0.01
        )  # the linear filter before it is float


def test_its_weights_export_to_the_same_results(stored, executed_stages):
    (stored / "model.onnx").unlink()
    actual = hwnleq.run(stored, stored, until="hls").report
    assert (
        "train" not in executed_stages
        and "quantize" not in executed_stages
        and (stored / "hls/Makefile").is_file()
    )
    assert (
        actual.quality["fixed"].errors == read_report(STORED / "run")["quality"]["fixed"]["errors"]
    )
