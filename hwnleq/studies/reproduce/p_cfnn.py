"""The paper on the complex network with complex PCA: its figures 7 to 12."""

from hwnleq.reporting.charts import BarPlot, LinePlot
from hwnleq.reporting.formatting import format_decimal
from hwnleq.studies.reproduce.study import (
    BASELINE_DEFINITION,
    CAPTURE_DISCLAIMER,
    NOT_TRIED,
    RunResult,
    Settings,
    Study,
    compute_q_difference_db,
    has_fewer_errors,
)
from hwnleq.training.layers.triplet_sets import list_nearest_triplets

EPOCHS = 6
NETWORKS = ("rfnn", "cfnn", "p-rfnn", "p-cfnn")
CORRECTION = "p-cfnn, correction"
ACTIVATIONS = ("celu", "crelu", "cleakyrelu", "ctanh", "csigmoid")
# The sizes at which the paper's networks all reach 8.45 dB: K, multiplications and weights.
EQUAL_Q: dict[str, tuple[int, int | str, int | str]] = {
    "rfnn": (80, 240_768, 240_768),
    "cfnn": (50, 153_216, 76_608),
    "p-rfnn": (48, 137_344, 137_344),
    "p-cfnn": (26, 82_560, 41_280),
    "bi-gru": (0, "about 600,000", ""),
}


def build_page(study: Study) -> None:
    study.title = "The complex network with complex PCA"
    study.preface += [
        CAPTURE_DISCLAIMER,
        "The links have laser phase noise. Networks are in floating point, as in the paper, and Q "
        "is from counted bit errors on test symbols. A network with PCA starts from K = 80 and "
        "keeps as many inputs as the stated K would have.",
        "*Correction* is hwnleq's default variant, which adds to the center symbol and starts from "
        'least squares. The other networks are the paper\'s, with `model.variant = "paper"`.',
        BASELINE_DEFINITION,
    ]
    if not study.full:
        study.preface.append(
            f"Each network trains for {EPOCHS} epochs on a quarter of the paper's symbols. That is "
            "few for its size, and it limits the larger networks most; `--full` has them all, "
            "and the paper's K = 50 wherever K is not varied. A network that does not beat the "
            "linear filter here may only be undertrained, so a claim about Q that fails at this "
            "size is not refuted."
        )
    _add_activation_section(study)
    _add_triplet_section(study)
    for source, powers in (("fiber-375km", [1, 5]), ("fiber-1200km", [2, 6])):
        grid = study.select_grid(powers, range(-4, powers[-1] + 1))
        _add_launch_power_section(study, source, grid)
    _add_complexity_section(study)
    _add_correction_section(study)


def _get_default_k(study: Study) -> int:
    return 50 if study.full else 26


def _request_run(
    study: Study, name: str, k: int = 0, link: Settings | None = None, **model: object
) -> RunResult:
    k = k or _get_default_k(study)
    if name.startswith("p-"):
        model["components"] = len(list_nearest_triplets(k)) * (2 if name == "p-rfnn" else 1)
    elif name != "bi-gru":
        model["k"] = k
    if name != "bi-gru":
        model["variant"] = "paper"
    if not study.full:
        model["epochs"] = EPOCHS
    link = link or study.get_fiber_link(1)
    return study.request_run(link, name=name, quantized_epochs=0, **model)


def _add_activation_section(study: Study) -> None:
    runs = {"celu": _request_run(study, "cfnn")}
    runs |= {name: _request_run(study, "cfnn", activation=name) for name in ACTIVATIONS[1:]}
    caption = f"CFNN, K = {_get_default_k(study)} at 1 dBm. Rows are in the paper's rank order."
    study.add_section("Activations", caption)
    rows = [(name, run["float"], run["float"].q_db) for name, run in runs.items()]
    study.add_table(("Activation", "BER (errors)", "Q, dB"), rows)
    losses, bers = {}, {}
    for name, run in runs.items():
        epochs = run.get_training_field("epochs") or []
        losses[name] = list(enumerate((epoch.validation_loss for epoch in epochs), 1))
        bers[name] = list(enumerate((epoch.validation_ber for epoch in epochs), 1))
    loss_chart = LinePlot("epoch", "validation loss", losses)
    study.add_figure("activations", loss_chart, LinePlot("epoch", "validation BER", bers))
    for claim, better, worse in (
        ("CELU beats CReLU and CLeakyReLU", ACTIVATIONS[:1], ACTIVATIONS[1:3]),
        ("The ReLU family beats Ctanh and Csigmoid", ACTIVATIONS[:3], ACTIVATIONS[3:]),
    ):
        pairs = [(runs[one]["float"], runs[other]["float"]) for one in better for other in worse]
        study.add_pairwise_claim(claim, pairs)


def _add_triplet_section(study: Study) -> None:
    sizes = study.select_grid([26, 50, 80], range(20, 81, 10))
    quality, series = {}, {}
    for name in NETWORKS:
        own_sizes = sizes[:-1] if name.startswith("p-") else sizes
        quality[name] = {k: _request_run(study, name, k)["float"] for k in own_sizes}
        series[name] = [(k, each.q_db) for k, each in quality[name].items()]
    linear = _request_run(study, "cfnn", 50).baseline.q_db
    caption = f"At 1 dBm, where the best linear Q is {format_decimal(linear)} dB."
    study.add_section("Q against K, with and without PCA", caption)
    rows = [
        (k, len(list_nearest_triplets(k)), *(dict(q).get(k) for q in series.values()))
        for k in sizes
    ]
    study.add_table(("K", "Triplets", *NETWORKS), rows)
    study.add_figure("triplets", LinePlot("K", "Q, dB", series, ("best linear", linear)))
    for better, worse in (("cfnn", "rfnn"), ("p-cfnn", "p-rfnn")):
        pairs = zip(quality[better].values(), quality[worse].values(), strict=True)
        study.add_pairwise_claim(f"{better.upper()} beats {worse.upper()} at every K", pairs)
    plain, projected = quality["cfnn"][50], quality["p-cfnn"][50]
    measured = f"{format_decimal(compute_q_difference_db(plain, projected))} dB"
    holds = has_fewer_errors(projected, plain)
    study.add_claim("Complex PCA raises Q at K = 50", "0.57 dB", measured, holds)


def _add_launch_power_section(study: Study, source: str, powers: list[int]) -> None:
    links, runs = {power: study.get_fiber_link(power, source) for power in powers}, {}
    q_db, gains = {}, {}
    for name in (*NETWORKS, "bi-gru"):
        runs[name] = {power: _request_run(study, name, link=link) for power, link in links.items()}
        q_db[name] = [(power, run["float"].q_db) for power, run in runs[name].items()]
        gains[name] = [(power, run.compute_gain_db("float")) for power, run in runs[name].items()]
    corrections = {power: study.request_run(link, name="p-cfnn") for power, link in links.items()}
    q_db[CORRECTION] = [(power, run["pruned"].q_db) for power, run in corrections.items()]
    gains[CORRECTION] = [(x, run.compute_gain_db("pruned")) for x, run in corrections.items()]
    q_db["best linear"] = [(power, run.baseline.q_db) for power, run in runs["cfnn"].items()]
    caption = f"In dB. The paper's networks have K = {_get_default_k(study)}."
    study.add_section(f"Q against launch power on `{source}`", caption)
    rows = [(power, *(dict(points)[power] for points in q_db.values())) for power in powers]
    study.add_table(("dBm", *q_db), rows)
    q_chart = LinePlot("launch power, dBm", "Q, dB", q_db)
    gain_chart = LinePlot("launch power, dBm", "gain over best linear, dB", gains)
    study.add_figure(f"launch-power-{source}", q_chart, gain_chart)
    others = [row for name, row in runs.items() if name != "p-cfnn"]
    pairs = [(runs["p-cfnn"][x]["float"], row[x]["float"]) for row in others for x in powers]
    study.add_pairwise_claim(f"P-CFNN is best at every power on `{source}`", pairs)
    pairs = [(row[powers[-1]]["float"], row[powers[-1]].baseline) for row in runs.values()]
    study.add_pairwise_claim(f"Every network gains at high power on `{source}`", pairs)
    if source == "fiber-375km":
        peak_db = max((gain for _, gain in gains["p-cfnn"] if gain is not None), default=None)
        measured, holds = f"{format_decimal(peak_db)} dB", None if peak_db is None else peak_db > 3
        study.add_claim("P-CFNN gains over 3 dB at best", "3.94 dB", measured, holds)


def _add_complexity_section(study: Study) -> None:
    counts, weights, quality, rows = {}, {}, {}, []
    for name, (k, paper_count, paper_weights) in EQUAL_Q.items():
        run = _request_run(study, name, k)
        counts[name] = run.get_training_field("paper_multiplications")
        weights[name], quality[name] = run.get_training_field("parameters"), run["float"]
        sizes = (paper_count, counts[name], paper_weights, weights[name])
        rows.append((name, *sizes, quality[name].q_db))
    study.add_section(
        "Complexity",
        "Per symbol of one polarization, at the sizes that give 8.45 dB at 1 dBm in the paper. As "
        "there, triplets and PCA are not counted. A receiver cannot leave them out: the `hardware` "
        "study gives its count.",
    )
    headings = ("Network", "Multiplications, paper", "Here", "Weights, paper", "Here", "Q here, dB")
    study.add_table(headings, rows)
    study.add_figure("complexity", BarPlot("multiplications", counts), BarPlot("weights", weights))
    for quantity, values, published in ("multiplications", counts, 0.4), ("weights", weights, 0.7):
        claim = f"P-CFNN saves {quantity} over P-RFNN"
        study.add_reduction_claim(claim, published, values["p-rfnn"], values["p-cfnn"])
    real, complex_valued = quality["p-rfnn"], quality["p-cfnn"]
    measured = f"{format_decimal(complex_valued.q_db)} against {format_decimal(real.q_db)} dB"
    holds = None if real.bits is None else has_fewer_errors(complex_valued, real) is not False
    study.add_claim("It does so at no loss of Q", "8.45 dB each", measured, holds)


def _add_correction_section(study: Study) -> None:
    study.add_section(
        "The networks as corrections",
        "Gain in Q at 1 dBm, in dB. The paper's networks have the sizes of the previous table, and "
        "the corrections their defaults. Pruning removes a correction's hidden layers unless they "
        "gain significantly on validation data, which leaves a linear function of the triplets.",
    )
    rows, pairs = [], []
    for name in NETWORKS:
        paper = _request_run(study, name, EQUAL_Q[name][0])
        correction = study.request_run(study.get_fiber_link(1), name=name)
        gains_db = map(correction.compute_gain_db, ("float", "pruned"))
        count = correction.get_training_field("paper_multiplications")
        rows.append((name, paper.compute_gain_db("float"), *gains_db, count))
        pairs.append((correction["pruned"], paper["float"]))
    headings = ("Network", "Paper's", "Correction", "Pruned", "Multiplications, pruned")
    study.add_table(headings, rows)
    study.add_pairwise_claim("Each correction beats the paper's network", pairs, NOT_TRIED)
