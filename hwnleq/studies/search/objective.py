"""The objective of a search: the ranking of its trials, the Pareto front and the winner."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hwnleq.reporting.schema import Report
from hwnleq.signals.metrics import Quality, ber_to_q_db
from hwnleq.targets.fit import Limits, compute_limit_fraction
from hwnleq.targets.resources import Usage
from hwnleq.targets.target import Target
from hwnleq.toolchain.yosys_result import YosysResult

COSTS = ("dsp", "lut", "carry")  # the resources that the front and the plots compare


class Trial(BaseModel):
    """One trained design, without test-set results. Field names are the keys of NNN.json."""

    number: int
    settings: dict[str, Any]  # the [model] table of its recipe
    validation: Quality | None = None  # of the bit-accurate reference
    multiplications: int | None = None  # per symbol of one channel
    ii: int | None = None
    predicted: Usage | None = None
    mapping: YosysResult | None = None  # of a finalist
    error: str | None = None
    is_oversized: bool = False  # whether `error` is that fit_to_part could not meet the limits

    @property
    def model(self) -> str:
        return self.settings["name"]

    @property
    def usage(self) -> Usage:
        """The Yosys counts if there are any, else the prediction."""
        if self.mapping:
            return Usage.model_validate(self.mapping.row.model_dump())
        assert self.predicted
        return self.predicted

    @property
    def usage_source(self) -> str:
        return "Yosys" if self.mapping else "predicted"

    @property
    def score_db(self) -> float:
        assert self.validation
        return compute_score_db(self.validation)

    def compute_limit_fraction(self, limits: Limits) -> float:
        return compute_limit_fraction(self.usage, limits)


def compute_score_db(quality: Quality) -> float:
    """The Q-factor, or the SNR of a waveform. Zero errors count as 0.5, to keep it finite."""
    if quality.errors is None or not quality.bits:
        return quality.snr_db or 0.0
    return ber_to_q_db(min(max(quality.errors, 0.5) / quality.bits, 0.49)) or 0.0


def rank_trials(trials: list[Trial], limits: Limits) -> list[Trial]:
    """The trials that did not fail, by descending score; ties by ascending size."""
    return sorted(
        (trial for trial in trials if not trial.error),
        key=lambda trial: (
            -trial.score_db,
            trial.compute_limit_fraction(limits),
            trial.usage.lut,
            trial.usage.dsp,
        ),
    )


@dataclass(frozen=True)
class Search:
    folder: Path
    source: str
    target: Target
    symbol_rate: float | None
    limits: Limits
    linear: Quality  # on validation symbols
    trials: list[Trial]
    minutes: float  # spent on trials and finalists, over all resumptions
    report: Report | None = None  # of the winner's run: the only test-set results

    @cached_property
    def ranking(self) -> list[Trial]:
        return rank_trials(self.trials, self.limits)

    @property
    def finalists(self) -> list[Trial]:
        return [trial for trial in self.ranking if trial.mapping]

    @property
    def winner(self) -> Trial | None:
        return next(filter(self.is_within_limits, self.finalists), None)

    @property
    def rebuilt_winner(self) -> Trial | None:
        """The winner with the Yosys counts of its final run, which may have been retrained."""
        winner, mapping = self.winner, self.report and self.report.mapping
        return winner.model_copy(update={"mapping": mapping}) if winner and mapping else winner

    @property
    def front(self) -> list[Trial]:
        """The Pareto front of gain and COSTS, the smallest design first."""
        front: list[Trial] = []
        for trial in self.ranking:
            if not any(
                all(getattr(better.usage, key) <= getattr(trial.usage, key) for key in COSTS)
                for better in front
            ):
                front.append(trial)
        return sorted(front, key=lambda trial: trial.compute_limit_fraction(self.limits))

    @property
    def failed_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.error]

    def is_within_limits(self, trial: Trial) -> bool:
        return trial.compute_limit_fraction(self.limits) <= 1

    def gain_db(self, trial: Trial) -> float:
        return trial.score_db - compute_score_db(self.linear)
