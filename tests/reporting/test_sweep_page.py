"""The tables, curves and figures of a sweep, from synthetic reports."""

import csv
import io
import math
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from hwnleq.errors import InputError
from hwnleq.reporting import charts
from hwnleq.reporting.curve_tables import (
    build_curve_table,
    compute_peak_gains,
    describe_peak_gain,
    format_curves_csv,
)
from hwnleq.reporting.curves import CurveSet
from hwnleq.reporting.formatting import Verdict
from hwnleq.reporting.overview import Overview
from hwnleq.reporting.sweep_charts import build_sweep_charts
from hwnleq.reporting.sweep_table import SweepRow, SweepTable
from hwnleq.signals.averaging import average_qualities
from hwnleq.signals.metrics import Quality
from hwnleq.studies import sweep_files
from tests.reporting import samples

BITS = 200_000
MARKUP = "=a_$x^2$ & 5% <b>{\\bad}#~"


def make_row(settings, error_count, linear_error_count=400, **baselines):
    return SweepRow(
        settings,
        samples.counted(linear_error_count),
        samples.counted(error_count),
        "fixed",
        multiplications=100,
        page="a b/report.html",
        model=settings.get("model.name", "mlp"),
        baselines=baselines,
    )


def compute_q_db(error_count):
    return 20 * math.log10(stats.norm.isf(error_count / BITS))


def make_power_curves(linear_error_counts, error_counts, x_label="Launch power (dBm)"):
    counts = enumerate(zip(error_counts, linear_error_counts, strict=True), -2)
    rows = [make_row({"value": x, "source": f"{x}.npz"}, *pair) for x, pair in counts]
    return CurveSet.from_table(SweepTable(rows), x_label)


def test_a_row_holds_the_best_linear_receiver_and_the_nonlinear_baselines():
    error_counts = {"linear": 400, "dd-lms": 300, "fixed": 100, "back-propagation": 50}
    quality = {name: samples.counted(count) for name, count in error_counts.items()}
    row = SweepRow.from_report({}, samples.report(quality=quality), None, "")
    assert (row.linear.errors, row.quality.errors) == (300, 100)
    assert list(row.baselines) == ["back-propagation"]


def test_the_numeric_setting_is_the_x_axis_and_the_others_label_the_series():
    rows = [
        make_row({"model.name": name, "model.weight_bits": bits}, 800 // bits)
        for name in ("mlp", "cnn", "dnn")
        for bits in (8, 4)
    ]
    chart = build_sweep_charts(CurveSet.from_table(SweepTable(rows)))["ber"]
    assert chart.x_label == "model.weight_bits"
    assert list(chart.series) == ["linear", "mlp", "cnn", "dnn"]
    assert chart.series["cnn"] == [(4, 1e-3), (8, 5e-4)]
    assert chart.series["linear"] == [(4, 2e-3), (8, 2e-3)]


def test_seeds_are_averaged_and_the_file_value_is_the_x_axis():
    rows = [
        make_row(
            {"value": power, "source": f"{power}.npz", "model.name": name, "seed": seed},
            100 * seed,
            dfe=samples.counted(350),
        )
        for power in (2, -1.5)
        for name in ("mlp", "cnn")
        for seed in (1, 2, 3)
    ]
    curves = CurveSet.from_table(SweepTable(rows), "Power")
    figures = build_sweep_charts(curves)
    assert list(figures["ber"].series)[2:] == ["mlp", "cnn"] and len(figures["ber"].baselines) == 2
    assert figures["ber"].series["cnn"] == [(-1.5, pytest.approx(1e-3)), (2, pytest.approx(1e-3))]
    assert figures["q-factor"].series["mlp"][0][1] == pytest.approx(compute_q_db(200))
    assert figures["q-factor"].thresholds["HD-FEC"] == pytest.approx(8.53, abs=0.005)
    linear, _, mlp, *_ = csv.DictReader(io.StringIO(format_curves_csv(curves)))
    # Six runs tested the linear receiver on the same bits.
    assert (linear["repetitions"], linear["bits"], mlp["repetitions"]) == ("1", str(BITS), "3")
    assert float(mlp["gain_db"]) == pytest.approx(compute_q_db(200) - compute_q_db(400))


def test_the_interval_covers_the_spread_over_seeds_and_counts_each_bit_once():
    error_counts = np.array([1000, 1500, 2600])
    mean = average_qualities([samples.counted(int(count)) for count in error_counts], 1)
    low, high = stats.ttest_1samp(np.log(error_counts), 0).confidence_interval()
    assert mean.ber == pytest.approx(1700 / BITS)
    assert mean.ber_high / mean.ber_low == pytest.approx(math.exp(high - low))
    for record_count in (1, 3):
        mean = average_qualities([samples.counted(40)] * 3, record_count)
        expected = stats.binomtest(40 * record_count, BITS * record_count).proportion_ci()
        assert (mean.ber_low, mean.ber_high) == pytest.approx(tuple(expected))


def test_the_interval_contains_the_true_ber_in_95_percent_of_sweeps():
    random, hit_count = np.random.default_rng(0), 0
    for _ in range(300):
        error_counts = random.binomial(BITS, 1e-3 * random.lognormal(-0.02, 0.2, 4))
        mean = average_qualities([samples.counted(int(count)) for count in error_counts], 4)
        hit_count += mean.ber_low < 1e-3 < mean.ber_high
    assert 0.92 < hit_count / 300 < 1


def test_peak_to_peak_gain_compares_each_curve_at_its_own_best_power():
    curves = make_power_curves([900, 400, 800, 3000], [880, 300, 100, 500])
    (peak_gain,) = compute_peak_gains(curves)
    assert (peak_gain.linear_peak.x, peak_gain.peak.x, peak_gain.is_bracketed) == (-1, 0, True)
    expected_db, single_power_db = (compute_q_db(100) - compute_q_db(n) for n in (400, 800))
    assert peak_gain.gain.q_db == pytest.approx(expected_db)
    sentence = describe_peak_gain(peak_gain, curves.x_label)
    assert f"+{expected_db:.2f} dB (" in sentence and f"+{single_power_db:.2f} dB." in sentence


def test_a_peak_at_the_end_of_the_range_is_flagged_and_received_power_has_none():
    counts = [3000, 900, 400], [2000, 500, 100]
    (peak_gain,) = compute_peak_gains(make_power_curves(*counts))
    assert "end of the range" in describe_peak_gain(peak_gain, "")
    assert not compute_peak_gains(make_power_curves(*counts, "Received power (dBm)"))


def test_an_error_free_point_is_drawn_as_its_upper_bound():
    chart = build_sweep_charts(make_power_curves([900, 0], [0, 0]))["ber"]
    chart.draw(axes := Figure().add_subplot())
    bounds = [
        line.get_ydata()[0] for line in axes.lines if line.get_marker() == charts.CARETDOWNBASE
    ]
    assert bounds == pytest.approx([3.689 / BITS] * 3, rel=1e-3)  # -ln(0.025) / n
    assert axes.get_legend_handles_labels()[1] == ["linear", "mlp"]


def test_a_waveform_is_plotted_in_snr_nmse_and_acpr():
    rows = [
        SweepRow({"value": x}, *(Quality(snr_db=s, nmse_db=-s, acpr_db=-40) for s in (20, 25 + x)))
        for x in (0, 1)
    ]
    figures = build_sweep_charts(CurveSet.from_table(SweepTable(rows)))
    assert list(figures) == ["gain", "snr", "nmse", "acpr"]
    assert [y for _, y in figures["gain"].series[""]] == [5, 6]


def test_a_figure_is_one_column_wide_with_its_legend_outside_the_data(monkeypatch):
    rows = [
        make_row({"value": x, "note": f"{MARKUP} {index}"}, 100 + index)
        for x in (0, 1)
        for index in range(3)
    ]
    chart = build_sweep_charts(CurveSet.from_table(SweepTable(rows), MARKUP))["ber"]
    figures = []
    monkeypatch.setattr(
        charts, "Figure", lambda *a, **k: figures.append(Figure(*a, **k)) or figures[0]
    )
    images = charts.render_chart(chart, ("pdf", "svg"))
    (figure,) = figures
    legend, axes = (each.get_window_extent() for each in (figure.legends[0], figure.axes[0]))
    assert axes.y1 < legend.y0 and 0 < legend.x0 < legend.x1 < figure.bbox.x1
    assert axes.height > 1.8 * figure.dpi
    assert re.search(rb"/MediaBox \[ 0 0 252 ", images["pdf"]) and b"/Type3" not in images["pdf"]
    assert MARKUP in ElementTree.fromstring(images["svg"]).itertext()


def test_the_latex_table_has_gain_gmi_and_intervals_and_keeps_labels_literal(tmp_path):
    curves = make_power_curves([400, 400], [100, 0], MARKUP)
    latex = build_curve_table(curves).to_latex()
    assert r"BER & BER CI & Q (dB) & Gain (dB) & Gain CI & GMI (bit)" in latex
    assert r"$-2$ & mlp & $5.00{\times}10^{-4}$ & $[4.07, 6.08]{\times}10^{-4}$" in latex
    assert f"$+{compute_q_db(100) - compute_q_db(400):.2f}$" in latex
    assert r"=a\_\$x\textasciicircum{}2\$ \& 5\% \textless{}b" in latex
    if shutil.which("pdflatex"):
        document = rf"\documentclass{{article}}\begin{{document}}{latex}\end{{document}}"
        (tmp_path / "paper.tex").write_text(document)
        command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_rows_with_different_keys_and_markup_render_as_text():
    table = SweepTable([make_row({"a": "<b>"}, 100), make_row({"b": 4}, 200)])
    text_table = table.to_text_table()
    assert [row[:2] for row in text_table.rows] == [["<b>", ""], ["", "4"]]
    overview = Overview("Sweep", Verdict("neutral", "Finished.", []), "", [text_table], [])
    chart = build_sweep_charts(CurveSet.from_table(table))["ber"]
    page = overview.to_html({"BER": charts.render_chart(chart)["svg"]})
    assert '<a href="a%20b/report.html">&lt;b&gt;</a>' in page and "<img" in page


def test_figures_are_redrawn_only_after_a_change_and_edits_are_protected(tmp_path, monkeypatch):
    drawn = []

    def record_chart(chart, formats):
        drawn.append(chart)
        return dict.fromkeys(formats, repr(chart).encode())

    def count_drawn(rows, x_label):
        drawn.clear()
        table, overview = SweepTable(rows), Overview("", Verdict("neutral", "", []), "", [], [])
        sweep_files.check_paper_files(tmp_path, force=False)
        curves = CurveSet.from_table(table, x_label)
        sweep_files.write_sweep_files(tmp_path, table, curves, overview, force=False)
        return len(drawn)

    monkeypatch.setattr(charts, "render_chart", record_chart)
    rows = [make_row({"value": x}, 100) for x in (0, 1)]
    assert [count_drawn(rows, label) for label in ("a", "a", "b")] == [4, 0, 4]
    (tmp_path / "figures/gmi.png").unlink()
    assert count_drawn(rows, "b") == 4
    assert count_drawn([replace(row, quality=None) for row in rows], "b") == 3
    assert not list(tmp_path.glob("figures/gain.*"))
    (tmp_path / "figures/ber.svg").write_text("edited")
    with pytest.raises(InputError, match=r"ber\.svg exists"):
        count_drawn(rows, "c")
