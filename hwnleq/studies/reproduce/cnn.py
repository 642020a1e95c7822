"""The paper on the pruned CNN: its figures 6 to 8."""

from hwnleq.reporting.charts import BarPlot, LinePlot
from hwnleq.reporting.formatting import format_decimal, format_ratio
from hwnleq.signals.metrics import HD_FEC_BER
from hwnleq.studies.reproduce.study import (
    BASELINE_DEFINITION,
    CAPTURE_DISCLAIMER,
    HD_FEC_LINE,
    NOT_TRIED,
    RunResult,
    Study,
    compute_q_difference_db,
    has_fewer_errors,
    is_ber_below,
)

ACCEPTABLE_LOSS_DB = 0.1
SMALL, LARGE, PRUNED = "6 x 6", "11 x 11", "11 x 11, 15% pruned"
CORRECTION, LINEAR = "correction, pruned", "best linear"


def build_page(study: Study) -> None:
    study.title = "The pruned CNN"
    study.preface += [
        CAPTURE_DISCLAIMER,
        "The link is `fiber-375km` with phase noise. Networks are in floating point, as in the "
        "paper. Each BER is on test symbols, with its count of bit errors in parentheses.",
        "*Correction* is hwnleq's default `cnn`, which adds to the center symbol and starts from "
        'least squares. The other networks are the paper\'s, with `model.variant = "paper"`.',
        BASELINE_DEFINITION,
    ]
    _add_filter_count_section(study)
    _add_pruning_section(study)
    _add_launch_power_section(study)
    _add_complexity_section(study)


def _request_run(
    study: Study, power_dbm: float = 1, name: str = "cnn", **model: float
) -> RunResult:
    link = study.get_fiber_link(power_dbm)
    return study.request_run(link, name=name, variant="paper", quantized_epochs=0, **model)


def _request_correction(study: Study, power_dbm: float = 1) -> RunResult:
    return study.request_run(study.get_fiber_link(power_dbm), name="cnn")


def _add_filter_count_section(study: Study) -> None:
    runs = {}
    for size in study.select_grid([70, 170, 270, 320], range(40, 361, 40)):
        model = {} if size == 270 else {"channels": size, "prune_channels": 0}
        runs[size] = _request_run(study, 1, "cnn", **model)
    paper = {170: "below 3.8e-3", 270: "1.24e-3", 320: "below 1.0e-3"}
    study.add_section("BER against filter count", "Unpruned, at 1 dBm.")
    rows = [(size, paper.get(size, ""), run["float"], run.baseline) for size, run in runs.items()]
    study.add_table(("Filters", "Paper", "Here", "Best linear"), rows)
    series = {
        LARGE: [(size, run["float"].ber) for size, run in runs.items()],
        LINEAR: [(size, run.baseline.ber) for size, run in runs.items()],
    }
    study.add_figure("channels", LinePlot("filters", "BER", series, HD_FEC_LINE))
    few, many = runs[70]["float"], runs[320]["float"]
    measured = f"{format_ratio(few.ber)} at 70, {format_ratio(many.ber)} at 320"
    study.add_claim("More filters lower the BER", "yes", measured, has_fewer_errors(many, few))
    for size, limit in ((170, HD_FEC_BER), (320, 1e-3)):
        quality = runs[size]["float"]
        claim = f"{size} filters are below {format_ratio(limit)} at 1 dBm"
        study.add_claim(claim, "yes", format_ratio(quality.ber), is_ber_below(quality, limit))


def _add_pruning_section(study: Study) -> None:
    qualities = {0: _request_run(study)["float"]}
    for percent in study.select_grid([15, 40, 70], range(5, 71, 5)):
        model = {} if percent == 15 else {"prune_channels": percent / 100}
        qualities[percent] = _request_run(study, 1, "cnn", **model)["pruned"]
    paper = {0: "1.24e-3", 15: "1.28e-3"}
    study.add_section("BER against pruning ratio", "From 270 filters, at 1 dBm, after fine-tuning.")
    rows = [(f"{percent}%", paper.get(percent, ""), each) for percent, each in qualities.items()]
    study.add_table(("Filters removed", "Paper", "Here"), rows)
    series = {LARGE: [(percent, each.ber) for percent, each in qualities.items()]}
    study.add_figure("pruned-share", LinePlot("filters removed, %", "BER", series, HD_FEC_LINE))
    loss = compute_q_difference_db(qualities[15], qualities[0])
    claim = f"Removing 15% costs little (under {ACCEPTABLE_LOSS_DB} dB of Q)"
    holds = None if loss is None else loss < ACCEPTABLE_LOSS_DB
    study.add_claim(claim, "0.03 dB", f"{format_decimal(loss)} dB", holds)


def _add_launch_power_section(study: Study) -> None:
    rows = {}
    for power in study.select_grid([-4, -1, 1, 3, 5], range(-4, 6)):
        large, small = _request_run(study, power), _request_run(study, power, "cnn-6x6")
        rows[power] = {"minimum distance": large["minimum-distance"], LINEAR: large.baseline}
        rows[power] |= {SMALL: small["float"], LARGE: large["float"], PRUNED: large["pruned"]}
        rows[power][CORRECTION] = _request_correction(study, power)["pruned"]
    caption = "The paper prints only its figures at 1 dBm. It has no widely linear filter."
    study.add_section("BER against launch power", caption)
    paper = ("1, paper", "", "", "1.28e-3", "1.24e-3", "1.28e-3", "")
    study.add_table(("dBm", *rows[1]), [paper, *((x, *row.values()) for x, row in rows.items())])
    series = {name: [(power, row[name].ber) for power, row in rows.items()] for name in rows[1]}
    study.add_figure("launch-power", LinePlot("launch power, dBm", "BER", series, HD_FEC_LINE))
    for key, name in (("minimum distance", "minimum-distance decision"), (SMALL, "6 x 6 CNN")):
        pairs = [(row[PRUNED], row[key]) for row in rows.values()]
        study.add_pairwise_claim(f"The pruned CNN beats the {name} at every power", pairs)
    for key, name in ((PRUNED, "paper's pruned CNN"), (LINEAR, "best linear receiver")):
        pairs = [(row[CORRECTION], row[key]) for row in rows.values()]
        study.add_pairwise_claim(
            f"The correction beats the {name} at every power", pairs, NOT_TRIED
        )


def _add_complexity_section(study: Study) -> None:
    large, small = _request_run(study), _request_run(study, name="cnn-6x6")
    # Each weight of the 11 x 11 CNN is used once per symbol.
    sizes = {LARGE: large.get_training_field("unpruned_multiplications")}
    sizes[PRUNED] = large.get_training_field("paper_multiplications")
    counts = {SMALL: small.get_training_field("paper_multiplications")} | sizes
    weights = {SMALL: small.get_training_field("parameters")} | sizes
    correction = _request_correction(study)
    counts[CORRECTION] = correction.get_training_field("paper_multiplications")
    weights[CORRECTION] = correction.get_training_field("parameters")
    notes = " ".join(correction.get_training_field("notes") or [])
    study.add_section(
        "Complexity",
        "Per symbol of one polarization, without the triplets. The paper gives only percentages, "
        "and takes exactly 15% off where 40 of 270 filters are 14.8%. The last row is the "
        f"correction at 1 dBm. {notes}",
    )
    rows = [(name, counts[name], weights[name]) for name in counts]
    study.add_table(("Network", "Multiplications", "Weights"), rows)
    study.add_figure("complexity", BarPlot("multiplications", counts), BarPlot("weights", weights))
    for claim, published, values, name in (
        ("11 x 11 saves multiplications over 6 x 6", 0.33, counts, LARGE),
        ("Pruned, it saves more multiplications", 0.431, counts, PRUNED),
        ("Pruned, it saves weights", 0.155, weights, PRUNED),
    ):
        study.add_reduction_claim(claim, published, values[SMALL], values[name])
