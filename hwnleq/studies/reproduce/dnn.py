"""The paper on the pruned DNN: its figures 7 to 10 and its tables."""

from itertools import product
from statistics import fmean

from hwnleq.reporting.charts import LinePlot
from hwnleq.reporting.formatting import format_ratio
from hwnleq.signals.metrics import HD_FEC_BER, Quality
from hwnleq.studies.reproduce.study import (
    BASELINE_DEFINITION,
    CAPTURE_DISCLAIMER,
    HD_FEC_LINE,
    NOT_TRIED,
    PAPER_SYMBOLS,
    RunResult,
    Study,
    combine_verdicts,
    format_fraction,
    has_fewer_errors,
    is_ber_below,
)

INPUTS = {10: 371, 20: 611, 30: 1071}
BEST_RATIO = {10: 0.8, 20: 0.7, 30: 0.7}
# Means over the paper's two polarizations: after DD-LMS, after Volterra and after the DNN.
PAPER_BER = {
    10: (3.94e-2, 3.85e-3, 2.3e-3),
    20: (7.75e-2, 8.35e-3, 7.2e-3),
    30: (0.184, 2.07e-2, 1.07e-2),
}
PAPER_PRUNED = {
    10: (0.813, 0.731, 0.861, 0.704),
    20: (0.772, 0.610, 0.740, 0.687),
    30: (0.503, 0.488, 0.631, 0.563),
}
NETWORKS = {"ch0i": "V, I", "ch0q": "V, Q", "ch1i": "H, I", "ch1q": "H, Q"}
PAPER_VARIANT = "paper's training"
TRAINING_VARIANTS = {PAPER_VARIANT: {"l1_weights": 0, "sharpness": 0}, "with L1 penalty": {}}


def build_page(study: Study) -> None:
    study.title = "The pruned DNN"
    study.preface += [
        CAPTURE_DISCLAIMER,
        "The links `thz-10g`, `thz-20g` and `thz-30g` are a model fitted to the order of the "
        "paper's BER after DD-LMS and after Volterra, and to none of its network's results. "
        "Networks are in floating point. The paper's training has squared error and no penalty; "
        "*L1* is the same architecture with an L1 penalty and a loss on decision margins. Each BER "
        "is over both polarizations of the test symbols, with its count of bit errors in "
        "parentheses.",
        BASELINE_DEFINITION,
        "There are 20 rounds of 10 epochs, as in the paper."
        if study.full
        else "There are 8 rounds of one epoch, where the paper and `--full` have 20 of 10.",
    ]
    _add_quality_section(study)
    _add_correction_section(study)
    _add_pruning_rounds_section(study)
    _add_threshold_ratio_section(study)
    _add_complexity_section(study)


def _request_run(study: Study, gbd: int, **model: object) -> RunResult:
    symbols = {"link.symbols": PAPER_SYMBOLS} if study.full else {}  # otherwise the preset's
    return study.request_run({"source": f"thz-{gbd}g"} | symbols, quantized_epochs=0, **model)


def _request_dnn(study: Study, gbd: int, variant: str, prune_ratio: float = 0) -> RunResult:
    model = {"name": "dnn", "variant": "paper", "inputs": INPUTS[gbd]}
    model["prune_ratio"] = prune_ratio or BEST_RATIO[gbd]
    schedule = {"epochs": 20, "prune_rounds": 20, "round_epochs": 10} if study.full else {}
    return _request_run(study, gbd, **model, **TRAINING_VARIANTS[variant], **schedule)


def _compute_sparsity(run: RunResult, gbd: int, pattern: str = "", index: int = -1) -> float | None:
    """The sparsity of the layers whose names contain `pattern`, after pruning round `index`."""
    if not (rounds := run.get_training_field("rounds")):
        return None
    sizes = {"fc1": INPUTS[gbd] * 360, "fc2": 360 * 260, "fc3": 260}
    densities = rounds[index].weights_left_by_layer
    names = [name for name in densities if pattern in name]
    return 1 - fmean([densities[name] for name in names], [sizes[name[-3:]] for name in names])


def _add_quality_section(study: Study) -> None:
    study.add_section("BER of each equalizer", "Pruned at the paper's best threshold ratio.")
    rows: list[tuple[object, ...]] = []
    verdicts: dict[tuple[str, str], list[bool | None]] = {}
    for gbd, paper in PAPER_BER.items():
        plain, penalized = (_request_dnn(study, gbd, variant) for variant in TRAINING_VARIANTS)
        volterra = _request_run(study, gbd, name="volterra")["float"]
        dense, pruned, l1_pruned = plain["float"], plain["pruned"], penalized["pruned"]
        dd_lms, *nonlinear = map(format_ratio, paper)
        rows.append((f"{gbd}, paper", dd_lms, "", *nonlinear, "about 2.5e-3", "", ""))
        networks = (dense, pruned, penalized["float"], l1_pruned)
        rows.append((gbd, plain["dd-lms"], plain.baseline, volterra, *networks))
        below, l1_below = is_ber_below(pruned, HD_FEC_BER), is_ber_below(l1_pruned, HD_FEC_BER)
        l1_wins = has_fewer_errors(l1_pruned, volterra)
        for claim, published, holds in (
            ("The unpruned DNN beats Volterra", "yes", has_fewer_errors(dense, volterra)),
            ("Pruning lowers the BER", "slightly", has_fewer_errors(pruned, dense)),
            ("The pruned DNN is below the HD-FEC limit", "yes", below),
            ("With the L1 penalty, the pruned DNN beats Volterra", NOT_TRIED, l1_wins),
            ("With the L1 penalty, it is below the HD-FEC limit", NOT_TRIED, l1_below),
        ):
            verdicts.setdefault((claim, published), []).append(holds)
    headings = ("GBd", "DD-LMS", "Best linear", "Volterra", "DNN", "Pruned")
    study.add_table((*headings, "DNN, L1", "Pruned, L1"), rows)
    answers = {True: "yes", False: "no", None: "unclear"}
    for (claim, published), outcomes in verdicts.items():
        by_rate = (f"{gbd} GBd {answers[x]}" for gbd, x in zip(INPUTS, outcomes, strict=True))
        study.add_claim(claim, published, ", ".join(by_rate), combine_verdicts(outcomes))


def _add_correction_section(study: Study) -> None:
    study.add_section(
        "The DNN as a correction",
        "hwnleq's default `dnn` adds to the center symbol, starts from least squares and has far "
        "fewer inputs and units. Weights are the nonzero ones of both rails of one polarization.",
    )
    rows, pairs = [], dict[str, list[tuple[Quality, Quality]]]()
    for gbd in INPUTS:
        runs = {"paper's pruned DNN": _request_dnn(study, gbd, PAPER_VARIANT)}
        runs["Volterra equalizer"] = _request_run(study, gbd, name="volterra")
        runs["`mlp`"] = _request_run(study, gbd, name="mlp")
        correction = _request_run(study, gbd, name="dnn")
        for name, run in (runs | {"correction": correction}).items():
            cells = (run["pruned"], run.compute_gain_db("pruned"), _count_nonzero_weights(run))
            rows.append((gbd, name, *cells))
        for name, run in runs.items():
            pairs.setdefault(name, []).append((correction["pruned"], run["pruned"]))
    study.add_table(("GBd", "Equalizer", "BER", "Gain in Q, dB", "Weights"), rows)
    for name, each in pairs.items():
        study.add_pairwise_claim(f"The pruned correction beats the {name}", each, NOT_TRIED)


def _count_nonzero_weights(run: RunResult) -> int | None:
    if (training := run.report.training) is None:
        return None
    return round(training.unpruned_multiplications * training.rounds[-1].weights_left)


def _add_pruning_rounds_section(study: Study) -> None:
    study.add_section("Sparsity by round and layer", "The fraction of the weights that is zero.")
    charts = []
    for variant in TRAINING_VARIANTS:
        series = {}
        for gbd, layer in product(INPUTS, ("fc1", "fc2")):
            run = _request_dnn(study, gbd, variant)
            rounds = range(len(run.get_training_field("rounds") or []))
            points = [(index, _compute_sparsity(run, gbd, layer, index)) for index in rounds]
            series[f"{gbd} GBd, {layer}"] = points
        charts.append(LinePlot(f"round, {variant}", "sparsity", series))
    study.add_figure("sparsity-by-round", *charts)
    runs = {gbd: _request_dnn(study, gbd, PAPER_VARIANT) for gbd in INPUTS}
    for claim, paper, *layers in (
        ("fc1 ends sparser than fc2, at 10 GBd", "yes", (10, "fc1"), (10, "fc2")),
        ("The I network ends sparser than Q, at 10 GBd", "by 8 points", (10, "i."), (10, "q.")),
        ("10 GBd ends sparser than 30 GBd", "78% and 55%", (10, ""), (30, "")),
    ):
        one, other = (_compute_sparsity(runs[gbd], gbd, pattern) for gbd, pattern in layers)
        # Sparsity on one link varies by about a percentage point between seeds.
        holds = None if one is None or other is None else one - other > 0.02
        study.add_claim(claim, paper, f"{format_fraction(one)} and {format_fraction(other)}", holds)


def _add_threshold_ratio_section(study: Study) -> None:
    ratios = study.select_grid([0.2, 0.8, 1.0], [tenths / 10 for tenths in range(1, 11)])
    rows, sparsities, bers = [], {}, {}
    for gbd, variant in product(study.select_grid([10], INPUTS), TRAINING_VARIANTS):
        label = f"{gbd} GBd, {variant}"
        runs = {ratio: _request_dnn(study, gbd, variant, ratio) for ratio in ratios}
        sparsities[label] = [(ratio, _compute_sparsity(run, gbd)) for ratio, run in runs.items()]
        bers[label] = [(ratio, run["pruned"].ber) for ratio, run in runs.items()]
        for ratio, sparsity in sparsities[label]:
            rows.append((gbd, variant, ratio, format_fraction(sparsity), runs[ratio]["pruned"]))
    caption = "At 10 GBd the paper's sparsity peaks at 0.8, and its BER is lowest at 0.1."
    study.add_section("Sparsity and BER against the threshold ratio", caption)
    study.add_table(("GBd", "Training", "Ratio", "Sparsity", "BER"), rows)
    sparsity_chart = LinePlot("threshold ratio", "sparsity", sparsities)
    ber_chart = LinePlot("threshold ratio", "BER", bers, HD_FEC_LINE)
    study.add_figure("threshold-ratio", sparsity_chart, ber_chart)
    runs = {ratio: _request_dnn(study, 10, PAPER_VARIANT, ratio) for ratio in (0.2, 0.8, 1.0)}
    peak, beyond = _compute_sparsity(runs[0.8], 10), _compute_sparsity(runs[1.0], 10)
    measured = f"{format_fraction(peak)} at 0.8, {format_fraction(beyond)} at 1.0"
    holds = None if peak is None or beyond is None else beyond < peak
    study.add_claim("Sparsity falls again beyond a ratio of 0.8, at 10 GBd", "yes", measured, holds)
    low, high = runs[0.2]["pruned"], runs[0.8]["pruned"]
    measured = f"{format_ratio(low.ber)} at 0.2, {format_ratio(high.ber)} at 0.8"
    holds = has_fewer_errors(low, high)
    study.add_claim("The BER rises with the ratio, at 10 GBd", "yes", measured, holds)


def _add_complexity_section(study: Study) -> None:
    study.add_section(
        "Complexity",
        "Per network. FLOPs are two per remaining weight. Channel 0 stands for the paper's V "
        "polarization; the simulated link treats both nearly alike.",
    )
    rows = []
    for gbd, paper_sparsities in PAPER_PRUNED.items():
        for (network, name), paper in zip(NETWORKS.items(), paper_sparsities, strict=True):
            cells: list[object] = []
            for variant in TRAINING_VARIANTS:
                run = _request_dnn(study, gbd, variant)
                dense = run.get_training_field("paper_multiplications")
                sparsity = _compute_sparsity(run, gbd, network)
                flops = None if sparsity is None else round(dense * (1 - sparsity))
                cells += [format_fraction(sparsity), flops]
            rows.append((gbd, name, dense and dense // 2, format_fraction(paper), *cells))
    headings = ("GBd", "Network", "Weights", "Pruned, paper", "Pruned", "FLOPs")
    study.add_table((*headings, "Pruned, L1", "FLOPs, L1"), rows)
