"""The content of a search's outputs: summary, tables, charts, search.json and search.csv."""

import json
from dataclasses import asdict
from typing import Any

from hwnleq.files import write_text
from hwnleq.reporting import formatting
from hwnleq.reporting.charts import LinePlot, Points, render_chart, write_png
from hwnleq.reporting.escape import format_csv
from hwnleq.reporting.formatting import Verdict, format_count, format_decimal, format_percent
from hwnleq.reporting.overview import Overview
from hwnleq.reporting.tables import TextTable
from hwnleq.signals.metrics import limit_snr
from hwnleq.studies.search.objective import COSTS, Search, Trial
from hwnleq.targets.parts import RESOURCES
from hwnleq.training.settings import MODELS

PAGE, WINNER, RECIPE = "search.html", "winner", "winner/recipe.toml"
CAPTION = (
    "Tables and plots show the gain over the linear equalizer on the validation set, which "
    "selected the winner and so is optimistic. Resources are from Yosys for finalists, and "
    "predicted for all other trials."
)


def write_search(search: Search) -> None:
    records = [_build_record(search, trial) for trial in search.trials]
    write_text(search.folder / "search.json", _format_json(search, records))
    rows = (record | {"settings": json.dumps(record["settings"])} for record in records)
    write_text(search.folder / "search.csv", format_csv(records[0], rows))
    charts = {f"Gain vs. {RESOURCES[key]}": _build_chart(search, key) for key in COSTS}
    write_png(search.folder / "front.png", list(charts.values()))
    images = {title: render_chart(chart)["svg"] for title, chart in charts.items()}
    page = _build_overview(search, detailed=True).to_html(images, WINNER if search.report else None)
    write_text(search.folder / PAGE, page)


def print_search(search: Search) -> None:
    print(_build_overview(search, detailed=False).to_text())
    if search.report:
        print(f"Recipe: {search.folder / RECIPE}")
    print(f"Report: {search.folder / PAGE}")


def format_trial(search: Search, trial: Trial) -> str:
    """One progress line."""
    if trial.error:
        return f"Trial {trial.number}, {trial.model}: failed. {trial.error}"
    return (
        f"Trial {trial.number}, {trial.model}: {search.gain_db(trial):+z.2f} dB on the validation "
        f"set, {trial.usage.dsp:,} DSP, {trial.usage.lut:,} LUT, "
        f"{format_count(trial.usage.carry)} carry ({trial.usage_source}), "
        f"{format_percent(trial.compute_limit_fraction(search.limits))} of the limit"
    )


def _build_overview(search: Search, *, detailed: bool) -> Overview:
    """`detailed` adds each trial's settings, and the table of all trials."""
    records = {
        "Pareto front": [_format_cells(search, trial, detailed) for trial in search.front],
        "Finalists: cost model vs. Yosys": [_format_finalist(search, t) for t in search.finalists],
        "All trials, best first": [
            _format_cells(search, t, True) for t in search.ranking if detailed
        ],
    }
    tables = [TextTable.from_records(title, rows) for title, rows in records.items()]
    failures = [f"trial {each.number}, {each.model}: {each.error}" for each in search.failed_trials]
    return Overview(f"Search of {search.source}", _build_verdict(search), CAPTION, tables, failures)


def _build_verdict(search: Search) -> Verdict:
    target, winner, report = search.target, search.rebuilt_winner, search.report
    rate = (
        f"The line rate is {formatting.format_si(search.symbol_rate, 'Bd')}."
        if search.symbol_rate
        else "The source has no symbol rate; set capture.symbol_rate to size the design for one."
    )
    scope = (
        f"{rate} Every design has {formatting.format_quantity(target.lanes, 'lane')} at "
        f"{target.clock_mhz:g} MHz. Trials: {len(search.trials):,}, in {search.minutes:.1f} min."
    )
    if winner is None or report is None:
        return Verdict("bad", f"No design was found that fits {target.part.name}", [scope])
    counts = (f"{getattr(winner.usage, k):,} of {search.limits[k]:,} {RESOURCES[k]}" for k in COSTS)
    sentences = [f"Yosys counts and limits: {', '.join(counts)}. Timing is not checked.", scope]
    name = f"Trial {winner.number}, {winner.model},"
    if report.failure:
        return Verdict("bad", f"{name} won, but its run failed", [report.failure, *sentences])
    linear, fixed, gain = report.baseline_quality, report.quality["fixed"], report.gain["fixed"]
    assert linear and fixed
    result = formatting.describe_test_result(fixed, linear)
    sentences.insert(0, f"{result} Gain: {formatting.format_gain(gain)}.")
    if gain.significant:
        return Verdict(
            "good", f"{name} has the highest gain that fits {target.part.name}", sentences
        )
    return Verdict(
        "neutral", f"{name} fits {target.part.name}, but has no significant gain", sentences
    )


def _format_cells(search: Search, trial: Trial, with_settings: bool) -> dict[str, str]:
    quality = trial.validation
    assert quality
    return {
        "Trial": f"{trial.number} {trial.model}",
        "Gain (dB)": format_decimal(search.gain_db(trial)),
        "BER": formatting.format_ratio(quality.ber),
        "Errors": format_count(quality.errors),
        "SNR (dB)": format_decimal(None if quality.bits else quality.snr_db),
        "Multiplications": format_count(trial.multiplications),
        **{key.upper(): format_count(getattr(trial.usage, key)) for key in COSTS},
        "Of limit": format_percent(trial.compute_limit_fraction(search.limits)),
        "Source": trial.usage_source,
        "Status": _get_status(search, trial),
        "Settings": _format_changed_settings(trial) if with_settings else "",
    }


def _format_finalist(search: Search, trial: Trial) -> dict[str, str]:
    cells = {"Trial": f"{trial.number} {trial.model}"}
    cells["Gain (dB)"] = format_decimal(search.gain_db(trial))
    for key in COSTS:
        predicted, counted = getattr(trial.predicted, key), getattr(trial.usage, key)
        cells[f"{key.upper()} predicted"] = format_count(predicted)
        cells[f"{key.upper()} Yosys"] = format_count(counted)
        cells[f"{key.upper()} error"] = f"{(predicted - counted) / max(counted, 1):+z.1%}"
    return cells | {"Status": _get_status(search, trial)}


def _get_status(search: Search, trial: Trial) -> str:
    if trial.error:
        return "too large" if trial.is_oversized else "failed"
    if not search.is_within_limits(trial):
        return "too large"
    return "winner" if trial is search.winner else "fits" if trial.mapping else "should fit"


def _format_changed_settings(trial: Trial) -> str:
    """The settings that differ from the model's defaults."""
    defaults = MODELS[trial.model].model_validate({}).model_dump()
    changed = {key: value for key, value in trial.settings.items() if defaults.get(key) != value}
    changed |= {f"bits.{layer}": bits for layer, bits in changed.pop("bits", {}).items()}
    changed.pop("fit_limits", None)  # the usage columns show their effect
    return " ".join(f"{key}={json.dumps(value)}" for key, value in changed.items())


def _build_record(search: Search, trial: Trial) -> dict[str, Any]:
    synthesized = trial.usage if trial.mapping else None
    validation = trial.validation and limit_snr(search.linear, trial.validation)
    return {
        "trial": trial.number,
        "model": trial.model,
        "status": _get_status(search, trial),
        "validation_gain_db": search.gain_db(trial) if trial.validation else None,
        **{
            f"validation_{k}": getattr(validation, k, None)
            for k in ("ber", "errors", "bits", "snr_db")
        },
        "multiplications": trial.multiplications,
        "ii": trial.ii,
        **{f"predicted_{key}": getattr(trial.predicted, key, None) for key in RESOURCES},
        **{f"yosys_{key}": getattr(synthesized, key, None) for key in RESOURCES},
        "error": trial.error,
        "settings": trial.settings,
    }


def _format_json(search: Search, records: list[dict[str, Any]]) -> str:
    target, winner, report = search.target, search.rebuilt_winner, search.report
    test = {key: report.quality[key] for key in ("linear", "fixed")} if report else {}
    content = {
        "schema": 1,
        "source": search.source,
        "part": target.part.name,
        "clock_mhz": target.clock_mhz,
        "lanes": target.lanes,
        "symbol_rate": search.symbol_rate,
        "limits": search.limits,
        "minutes": round(search.minutes, 2),
        "validation_linear": asdict(search.linear),
        "winner": winner
        and {
            **_build_record(search, winner),
            "status": "winner",
            "recipe": RECIPE,
            "run": WINNER,
            "test": {key: quality and asdict(quality) for key, quality in test.items()},
        },
        "front": [trial.number for trial in search.front],
        "trials": records,
    }
    return json.dumps(content, indent=1) + "\n"


def _build_chart(search: Search, resource: str) -> LinePlot:
    def get_point(trial: Trial) -> tuple[float, float]:
        return getattr(trial.usage, resource), search.gain_db(trial)

    series: dict[str, Points] = {
        model: [get_point(trial) for trial in search.ranking if trial.model == model]
        for model in sorted({trial.model for trial in search.ranking})
    }
    return LinePlot(
        RESOURCES[resource],
        "Gain on the validation set (dB)",
        series,
        vertical_line=("limit", search.limits[resource]),
        pareto_front=True,
        highlight=("winner", *get_point(search.winner)) if search.winner else None,
    )
