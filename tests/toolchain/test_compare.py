"""`compare`: what it finds, each form of output, and limits."""

import csv
import io
import json

import pytest

from hwnleq.api.comparison import compare
from hwnleq.backends.hls.prediction import LayerPrediction, Prediction
from hwnleq.cli.comparison import print_comparison
from hwnleq.errors import CheckError, InputError
from hwnleq.reporting.compare_output import render_comparison
from hwnleq.reporting.schema import LinkSummary, Multiplications, Report, Throughput
from hwnleq.targets.resources import ResourceRow
from tests.reporting import samples
from tests.toolchain.made_reports import csynth, timing, utilization

SOLUTION = "myproject_prj/solution1"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "my project"
    reports = directory / SOLUTION / "syn/report"
    write(reports / "myproject_csynth.rpt", csynth(dsp=7, modules=[("dense_config2", 7)]))
    write(reports / "dense_csynth.rpt", csynth("dense_config2", dsp=7))
    write(directory / SOLUTION / ".autopilot/db/copy.rpt", csynth(dsp=99))
    write(directory / "vivado_synth.rpt", utilization("Synthesized", dsp=5))
    write(directory / "power.rpt", "Power Report\n")
    return directory


def make_run(directory, model, dsp):
    layer = LayerPrediction(name="fc", module="fc", multiplications=80, steps={"shared": -60})
    prediction = Prediction.from_layers([layer], "xczu28dr", 3.2)
    report = Report(
        model=model,
        resources=[
            prediction.row,
            ResourceRow(design="rtl", tool="yosys", stage="synthesis", dsp=dsp),
        ],
        hls_prediction=prediction,
        multiplications=Multiplications(paper=70_380),
        throughput=Throughput(lanes=1),
        link=LinkSummary(
            modulation="16-QAM",
            bits_per_symbol=4,
            channels=2,
            symbol_rate=None,
            symbols={},
            receiver_multiplications=0,
        ),
    )
    write(directory / "report.json", report.to_json())
    return directory


def test_project_gives_the_reports_of_its_top_module(project):
    assert [(row.design, row.stage, row.dsp) for row in compare(project).rows] == [
        ("hls", "hls-estimate", 7),
        ("hls", "synthesis", 5),
    ]


def test_truncated_report_in_a_project_is_named(project):
    write(project / "late.rpt", utilization()[:-30])
    with pytest.raises(InputError, match=r"late\.rpt is truncated"):
        compare(project)


def test_missing_path_and_empty_directory_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        compare(tmp_path / "nothing")
    with pytest.raises(InputError, match="has no vendor report"):
        compare(tmp_path)


def test_table_shows_stages_differences_and_gaps(project):
    lines = [line.split() for line in render_comparison(compare(project), "table").splitlines()]
    assert ["2", "hls", "vivado", "synthesis", "5", "600", "700", "3", *"-----"] in lines
    assert ["minus", "row", "1", "-2", "-300", "-100", "+1"] in lines


def test_json_and_csv_leave_a_missing_figure_empty(project):
    comparison = compare(project)
    assert [row["ii"] for row in json.loads(render_comparison(comparison, "json"))] == [3, None]
    assert [
        row["ii"] for row in csv.DictReader(io.StringIO(render_comparison(comparison, "csv")))
    ] == [
        "3",
        "",
    ]


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=1|<b>_%\\x\x1b"
    comparison = compare(write(tmp_path / name, utilization()).name)
    assert (
        next(csv.DictReader(io.StringIO(render_comparison(comparison, "csv"))))["path"]
        == f"'{name}"
    )
    assert "<b>_" not in render_comparison(comparison, "html")
    assert r"=1\|\<b\>\_%\\x?" in render_comparison(comparison, "markdown")
    assert r"\textgreater{}\_\%\textbackslash{}x?" in render_comparison(comparison, "latex")
    assert "\x1b" not in render_comparison(comparison, "table")


def test_runs_side_by_side(tmp_path):
    runs = [make_run(tmp_path / "a", "cnn", 256), make_run(tmp_path / "b", "dnn", 200)]
    lines = [line.split() for line in render_comparison(compare(runs), "table").splitlines()]
    assert ["minus", "row", "2", "-56"] in lines
    assert [line[1] for line in lines if "70,380" in line] == ["cnn", "dnn"]


def test_latex_has_gain_gmi_and_intervals_and_no_rows_of_differences(tmp_path):
    quality = {"linear": samples.counted(400), "fixed": samples.counted(100)}
    for name in "ab":
        write(tmp_path / name / "report.json", samples.report(quality=quality).to_json())
    latex = render_comparison(compare(tmp_path / "a", tmp_path / "b"), "latex")
    assert "minus row" not in latex and "Gain CI & GMI" in latex
    assert r"$[4.07, 6.08]{\times}10^{-4}$ & $10.35$ & $+1.16$" in latex


def test_report_copied_into_a_run_sets_layers_and_throughput(tmp_path):
    run = make_run(tmp_path, "cnn", 256)
    write(run / "hls/x_prj/syn/report/top.rpt", csynth(dsp=25, ii=4, modules=[("fc_U0", 22)]))
    estimate, prediction, _ = json.loads(render_comparison(compare(run), "json"))
    assert estimate["gbit_s"] == 8 / (4 * 5.0)
    assert [(layer["name"], layer["reported"]) for layer in prediction["layers"]] == [
        ("fc", 22),
        ("top level", 3),
    ]
    assert "+2 not explained" in prediction["layers"][0]["explanation"]


def test_limit_applies_to_every_report_and_output_comes_first(project, capsys):
    print_comparison([project], "json", None, ["dsp=7", "lut=900"])
    capsys.readouterr()
    with pytest.raises(CheckError, match=r"myproject_csynth\.rpt has dsp 7 .* limit of 6"):
        print_comparison([project], "json", None, ["dsp=6"])
    assert len(json.loads(capsys.readouterr().out)) == 2


def test_limit_on_a_missing_figure_fails(project, tmp_path):
    summary = write(tmp_path / "timing.rpt", timing({"clk": (4, 0.1)}))
    with pytest.raises(CheckError, match=r"timing\.rpt gives no dsp"):
        print_comparison([project, summary], None, None, ["dsp=100"])


def test_limit_applies_to_a_prediction_until_there_is_a_report(tmp_path):
    run = make_run(tmp_path, "cnn", 1)
    with pytest.raises(CheckError, match="prediction"):
        print_comparison([run], None, None, ["dsp=10"])
    write(run / "hls/top.rpt", csynth(dsp=10))
    print_comparison([run], None, None, ["dsp=10"])


@pytest.mark.parametrize("limit", ["dsp", "dsp=", "dsp=nan", "dps=3"])
def test_malformed_limit_is_refused(project, limit):
    with pytest.raises(InputError, match="FIGURE=NUMBER"):
        print_comparison([project], None, None, [limit])


def test_out_selects_the_format_and_protects_the_inputs(project, tmp_path):
    print_comparison([project], None, tmp_path / "table.tex", [])
    assert r"\begin{tabular}" in (tmp_path / "table.tex").read_text()
    with pytest.raises(InputError, match="would overwrite"):
        print_comparison([project], "csv", project / "vivado_synth.rpt", [])


def test_sources_are_named_below_their_common_directory(project):
    assert compare(project).split_source_prefix() == (
        f"{project}/",
        [f"{SOLUTION}/syn/report/myproject_csynth.rpt", "vivado_synth.rpt"],
    )
