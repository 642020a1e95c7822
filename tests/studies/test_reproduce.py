"""The studies' pages and verdicts, from synthetic results."""

from dataclasses import replace

import pytest

import hwnleq
from hwnleq.config.loader import load_recipe
from hwnleq.reporting.schema import Report
from hwnleq.signals.metrics import Quality, ber_to_q_db
from hwnleq.studies.points import Point
from hwnleq.studies.reproduce import command
from hwnleq.studies.reproduce.study import (
    RunResult,
    Study,
    combine_verdicts,
    has_fewer_errors,
    is_ber_below,
)
from hwnleq.training.settings import MODELS
from tests.reporting import samples

CLAIM_COUNTS = {"cnn": 11, "dnn": 13, "p-cfnn": 14, "hardware": 0, "word-length": 0}


def make_quality(ber):
    return Quality(ber, int(ber * 1e6), 10**6, 9.0, None, 0.9 * ber, 1.1 * ber)


def test_a_verdict_needs_intervals_that_do_not_overlap():
    good, near, bad = map(make_quality, (1e-3, 1.1e-3, 2e-3))
    assert [has_fewer_errors(good, x) for x in (near, bad, Quality())] == [None, True, None]
    assert has_fewer_errors(bad, good) is False
    assert [is_ber_below(good, limit) for limit in (5e-4, 1e-3, 2e-3)] == [False, None, True]
    assert [combine_verdicts(x) for x in ([True], [True, None], [None, False])] == [
        True,
        None,
        False,
    ]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("paper", command.STUDIES)
def test_every_run_is_a_valid_recipe_and_no_claim_holds_without_it(paper, full):
    command.STUDIES[paper].build_page(study := Study(full=full))
    assert [claim[-1] for claim in study.claims] == ["not decided"] * CLAIM_COUNTS[paper]
    requests = [settings for step in study.requests.values() for settings in step.values()]
    assert len(requests) > 10
    for settings in requests:
        load_recipe(settings["source"], settings)


@pytest.mark.parametrize("paper", command.STUDIES)
def test_every_study_runs_both_variants(paper):
    command.STUDIES[paper].build_page(study := Study())
    requests = [settings for step in study.requests.values() for settings in step.values()]
    recipes = [load_recipe(settings["source"], settings) for settings in requests]
    name = paper if paper in MODELS else "cnn"
    variants = {recipe.model.variant for recipe in recipes if recipe.model.name == name}
    assert variants == {"paper", "correction"}
    assert min(recipe.link.symbols for recipe in recipes) >= 98_304


def test_gain_is_relative_to_the_best_linear_baseline():
    bers = {"linear": 4e-3, "dd-lms": 2e-3, "fixed": 1e-3}
    quality = {
        name: replace(make_quality(ber), q_db=ber_to_q_db(ber)) for name, ber in bers.items()
    }
    gain_db = RunResult(Report(model="cnn", quality=quality)).compute_gain_db("fixed")
    assert gain_db == pytest.approx(9.80 - 9.18, abs=0.01)


@pytest.mark.parametrize(("slope", "verdict"), [(-1, "**holds**"), (1, "**does not hold**")])
def test_the_page_follows_the_results(slope, verdict, tmp_path, monkeypatch):
    def run_points(source, points, out, **options):
        for settings in points:
            ber = 1e-2 * (settings.get("model.channels", 270) / 270) ** slope
            failed = settings["link.power_dbm"] == 5
            report = None if failed else Report(model="cnn", quality={"float": make_quality(ber)})
            yield Point(settings, out / "run", report, "no lock" if failed else None)

    monkeypatch.setattr(command, "run_points", run_points)
    result = hwnleq.reproduce("cnn", tmp_path, settings={"seed": 3})
    page = result.page.read_text("utf-8")
    row = next(line for line in page.splitlines() if "More filters lower the BER" in line)
    assert row.endswith(f"| {verdict} |")
    assert "`hwnleq reproduce cnn --set seed=3`" in page
    assert "3 failed" in page
    assert (tmp_path / "cnn" / "channels.png").read_bytes().startswith(b"\x89PNG")


def reproduce_with_reports(paper, directory, monkeypatch, make_report):
    """The cells of each table row on the page, listed by the row's first cell."""

    def run_points(source, points, out, **options):
        return [Point(settings, out / "run", make_report(settings)) for settings in points]

    monkeypatch.setattr(command, "run_points", run_points)
    rows = {}
    for line in hwnleq.reproduce(paper, directory).page.read_text("utf-8").splitlines():
        if line.startswith("| "):
            name, *cells = line[2:-2].split(" | ")
            rows.setdefault(name, []).append(cells)
    return rows


def test_the_word_length_table_shows_each_run_in_its_cell(tmp_path, monkeypatch):
    def make_report(settings):
        assert settings["model.activation_bits"] == settings["model.weight_bits"]
        ber = 2.0 ** -(settings["model.weight_bits"] + (settings["model.name"] == "mlp"))
        return Report(model="any", quality={"fixed": make_quality(ber)})

    rows = reproduce_with_reports("word-length", tmp_path, monkeypatch, make_report)
    assert rows["Model"] == [["2 bits", "4 bits", "6 bits", "8 bits", "12 bits"]]
    assert rows["cnn"][0][::4] == ["2.50e-1 (250,000)", "2.44e-4 (244)"]
    assert rows["mlp"][0][::4] == ["1.25e-1 (125,000)", "1.22e-4 (122)"]


def test_the_hardware_table_scales_dsp_slices_to_the_line_rate(tmp_path, monkeypatch):
    def make_report(settings):
        return None if settings["model.name"] == "dnn" else samples.report()

    rows = reproduce_with_reports("hardware", tmp_path, monkeypatch, make_report)
    quality, resources = (
        dict(zip(headings, cells, strict=True))
        for headings, cells in zip(rows["Model"], rows["cnn"], strict=True)
    )
    assert (quality["BER (errors)"], quality["Gain, dB"]) == ("6.50e-4 (130)", "0.96")
    assert (resources["DSP"], resources["LUT"], resources["II"]) == ("247", "21,300", "40")
    # One symbol every 40 cycles at 312.5 MHz: 10 GBd needs 1,280 copies.
    assert resources["DSP at 120 Gb/s"] == f"{247 * 1280:,}"
    assert rows["dnn"][1][-2:] == ["-", "not run, not run, not run"]
