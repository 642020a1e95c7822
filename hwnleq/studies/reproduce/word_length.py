"""Every model's BER against its word length (bit width)."""

from hwnleq.reporting.charts import LinePlot
from hwnleq.studies.reproduce.hardware import DEFAULT_VARIANTS, get_ideal_link, list_paper_variants
from hwnleq.studies.reproduce.study import RunResult, Settings, Study


def build_page(study: Study) -> None:
    study.title = "BER against word length"
    study.preface.append(
        "Each model on the ideal `fiber-375km` link at 3 dBm, in fixed point on test symbols, with "
        "its count of bit errors in parentheses. Weights and activations all have the stated bit "
        "width; input and output keep theirs. Each point of a model is quantized and fine-tuned "
        'from the same float network. A row marked *paper* has `model.variant = "paper"`; '
        "`--full` adds that variant of every network."
    )
    widths = study.select_grid([2, 4, 6, 8, 12], range(2, 13))
    linear_line = ("best linear", _request_run(study, 8, {"name": "mlp"}).baseline.ber or None)
    paper_variants, rows = list_paper_variants(study, ["cnn"]), []
    figures = {"word-length": DEFAULT_VARIANTS, "word-length-paper": paper_variants}
    for figure, variants in figures.items():
        series = {}
        for label, model in variants.items():
            runs = {bits: _request_run(study, bits, model) for bits in widths}
            series[label] = [(bits, run["fixed"].ber) for bits, run in runs.items()]
            rows.append((label, *(run["fixed"] for run in runs.values())))
        study.add_figure(figure, LinePlot("bits", "BER", series, linear_line))
    study.add_table(("Model", *(f"{bits} bits" for bits in widths)), rows)


def _request_run(study: Study, bits: int, model: Settings) -> RunResult:
    options = {"weight_bits": bits, "activation_bits": bits, "linear_fallback": False}
    return study.request_run(get_ideal_link(study), "export", **model, **options)
