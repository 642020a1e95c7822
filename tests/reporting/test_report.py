import io
import json
from itertools import pairwise

import numpy as np
import pytest
from rich.console import Console

from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.ir.equivalence import Check
from hwnleq.reporting import formatting
from hwnleq.reporting.page import render_page
from hwnleq.reporting.resource_breakdown import (
    build_breakdown,
    build_layer_breakdowns,
    sum_breakdowns,
)
from hwnleq.reporting.schema import Report
from hwnleq.reporting.summaries import build_constellation_diagram, describe_graph
from hwnleq.reporting.terminal import print_summary
from hwnleq.signals.metrics import Quality
from hwnleq.targets.resources import ResourceRow
from hwnleq.targets.target import Target
from tests.random_graphs import make_random_graph
from tests.reporting.samples import KINDS, PARTS, QAM16, counted, link_symbols, report

QUALITY_KEYS = {"ber", "errors", "bits", "q_db", "snr_db"}
ROW_KEYS = {"design", "tool", "stage", "part", "dsp", "lut", "ff", "bram_18k", "uram"}


def render_summary(run_report):
    console = Console(file=io.StringIO(), width=200)
    print_summary(run_report, console)
    return console.file.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_has_the_promised_keys_and_reads_back(kind):
    text = KINDS[kind].to_json()
    stored = json.loads(text, parse_constant=pytest.fail)
    assert stored["schema"] == 1 and stored["model"]
    for name in ("linear", "float", "pruned", "fixed"):
        assert stored["quality"][name] is None or stored["quality"][name].keys() >= QUALITY_KEYS
    assert stored["multiplications"].keys() >= {"paper", "nonzero", "front_end", "total"}
    for name in ("qonnx", "csim", "rtl"):
        assert stored["checks"][name].keys() >= {"status", "symbols", "mismatches"}
    assert stored["throughput"].keys() >= {"lanes", "ii", "clock_mhz", "gbit_s"}
    for row in stored["resources"]:
        assert row.keys() >= ROW_KEYS | {"latency_cycles", "ii", "clock_ns"}
    assert Report.model_validate_json(text).to_json() == text
    assert formatting.build_verdict(KINDS[kind]).headline in render_summary(KINDS[kind])


def test_the_papers_count_comes_from_training_and_the_rate_is_of_all_channels():
    trained = PARTS["training"].model_copy(update={"paper_multiplications": 7})
    assert report(training=trained).multiplications.paper == 7
    assert KINDS["bare model"].multiplications.paper == 10_000
    assert report().throughput.gbit_s == pytest.approx(312.5e6 / 40 * 4 * 2 / 1e9)


def test_32_lanes_reach_the_line_rate():
    fast = KINDS["32 lanes"]
    assert fast.throughput.gbit_s == pytest.approx(80)
    assert "reaches the line rate" in render_summary(fast)
    assert "1,280 times as high" in render_summary(report())


def test_the_breakdown_shows_one_lane_and_then_all():
    steps = [(step.label, step.remaining) for step in build_breakdown(KINDS["32 lanes"])]
    assert steps[-3:] == [
        ("DSP slices per lane", 200),
        ("32 parallel lanes", 6400),
        ("DSP slices, predicted", 6400),
    ]


def test_the_breakdown_leads_from_the_paper_to_the_measurement():
    steps = build_breakdown(report())
    assert [(step.remaining, step.source) for step in steps if step.change is None] == [
        (12_000, "counted"),
        (20_600, "counted"),
        (250, "predicted"),
        (247, "Yosys"),
    ]
    total = sum_breakdowns(build_layer_breakdowns(report()))
    assert (total.measured.dsp, total.measured.lut, total.measured.ff) == (247, 21_300, 30_040)


@pytest.mark.parametrize("kind", KINDS)
def test_the_breakdown_adds_up(kind):
    steps = build_breakdown(KINDS[kind])
    assert [step.remaining for step in steps[1:]] == [
        before.remaining + (step.change or 0) for before, step in pairwise(steps)
    ]
    assert any(step.source == "Yosys" for step in steps) == bool(KINDS[kind].mapping)


@pytest.mark.parametrize(
    ("linear", "fixed", "tone", "headline"),
    [
        (counted(400), counted(130), "good", "gains 0.96 dB in Q-factor"),
        (counted(400), counted(370), "neutral", "no significant gain"),
        (counted(0), counted(0), "neutral", "no significant gain"),
        (counted(400), counted(0), "good", "significantly fewer errors"),
        (counted(400), counted(900), "bad", "worse than"),
        (
            Quality(snr_db=20, symbols=9000),
            Quality(snr_db=31, symbols=9000),
            "good",
            "11.00 dB in SNR",
        ),
    ],
)
def test_a_gain_is_stated_only_where_it_is_significant(linear, fixed, tone, headline):
    verdict = formatting.build_verdict(report(quality={"linear": linear, "fixed": fixed}))
    assert verdict.tone == tone
    assert headline in verdict.headline


def test_a_failed_check_comes_before_any_gain():
    verdict = formatting.build_verdict(report(checks={"csim": Check("fail", 2000, 3)}))
    assert (verdict.tone, verdict.headline) == ("bad", "Not bit-exact: HLS C-simulation failed.")
    assert "Not run: qonnx executor and RTL simulation." in verdict.sentences


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, "met"),
        ({"slack_ns": -0.2, "timing_met": False}, "missed by 0.2 ns (setup)"),
        ({"hold_slack_ns": -0.1, "timing_met": False}, "missed by 0.1 ns (hold)"),
        ({"timing_met": None}, "has not confirmed"),
        ({"stage": "synthesis"}, "has not confirmed"),
        ({"clock_ns": 5.0}, "has not confirmed"),
        ({"design": "hls"}, "has not confirmed"),
        ({"part": "xcvu9p-flga2104-2L-e"}, "has not confirmed"),
    ],
)
def test_only_a_timed_implementation_of_this_design_confirms_the_clock(changes, outcome):
    timed = {"design": "rtl", "stage": "implementation", "part": "xczu28dr-ffvg1517-2-e"}
    row = ResourceRow(
        tool="vivado", **timed | {"clock_ns": 3.2, "slack_ns": 0.1, "timing_met": True} | changes
    )
    assert formatting.describe_clock(report(resources=[row])).endswith(f"which Vivado {outcome}")


def test_the_constellation_diagram_marks_symbol_errors():
    received, _ = link_symbols()
    soft = received.target.copy()
    soft[[5, 77]] *= -1
    assert build_constellation_diagram(received, soft).wrong == [
        tuple(each) for each in soft[[5, 77]].tolist()
    ]
    decided = build_constellation_diagram(received, decisions=QAM16.decide_indices(soft))
    assert not decided.soft
    assert np.allclose(decided.wrong, received.symbols[[5, 77]], atol=1e-3)


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in render_summary(KINDS["hostile names"])
    assert "[bold]" in render_summary(KINDS["hostile names"])


def test_the_page_is_the_same_each_time():
    assert render_page(report()) == render_page(report())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lanes", [1, 4])
def test_the_breakdown_of_a_real_plan_ends_at_its_prediction(seed, lanes):
    graph, target = make_random_graph(seed), Target(lanes=lanes)
    plan = RtlBackend().estimate(graph, target)
    steps = build_breakdown(
        Report(model="any", network=describe_graph(graph), target=target, rtl=plan)
    )
    assert steps[0].remaining + sum(step.change or 0 for step in steps) == plan.predicted.dsp
