"""A study: the runs that it requests, and the claims that it tests with their results.

Its page is built twice: first without results, to collect the requested runs, and then with them.
So a page is also complete if a run has failed.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hwnleq.pipeline.runner import StepName
from hwnleq.reporting.formatting import UNDEFINED
from hwnleq.reporting.schema import Report
from hwnleq.reporting.study_page import StudyPage
from hwnleq.signals.metrics import HD_FEC_BER, Quality, compute_gain
from hwnleq.studies.points import Point

PAPER_SYMBOLS = 2**20
FIBER_SYMBOLS = 2**18  # without `full`
HD_FEC_LINE = ("HD-FEC limit", HD_FEC_BER)
CAPTURE_DISCLAIMER = (
    "The paper's captures are not public. Ours come from a simulated link that was not tuned to "
    "the paper's results, so compare trends and not single error ratios."
)
BASELINE_DEFINITION = (
    "*Best linear* is the baseline with the fewest errors among the widely linear filter, DD-LMS "
    "and minimum-distance decision. Every gain is relative to it."
)
NOT_TRIED = "not tried"  # the paper's entry for a claim about hwnleq's own variants

type Settings = dict[str, Any]


@dataclass(frozen=True)
class RunResult:
    """A value is None if the run did not reach the stage that computes it."""

    report: Report

    def __getitem__(self, equalizer: str) -> Quality:
        return self.report.quality.get(equalizer) or Quality()

    @property
    def baseline(self) -> Quality:
        """The linear baseline with the fewest errors."""
        return self[self.report.baseline]

    def compute_gain_db(self, equalizer: str) -> float | None:
        return compute_q_difference_db(self.baseline, self[equalizer])

    def get_training_field(self, name: str) -> Any:
        return getattr(self.report.training, name, None)


@dataclass
class Study(StudyPage):
    full: bool = False  # use the paper's symbol counts and complete grids
    points: dict[str, Point] = field(default_factory=dict)  # by key of `requests`
    requests: dict[StepName, dict[str, Settings]] = field(default_factory=dict)  # by last step

    def request_run(self, link: Settings, until: StepName = "train", /, **model: Any) -> RunResult:
        settings = link | {f"model.{key}": value for key, value in model.items()}
        key = repr((until, sorted(settings.items())))
        self.requests.setdefault(until, {})[key] = settings
        point = self.points.get(key)
        return RunResult((point and point.report) or Report(model=model["name"]))

    def select_grid(self, default: list[Any], full: Iterable[Any]) -> list[Any]:
        return sorted({*default, *full}) if self.full else default

    def get_fiber_link(self, power_dbm: float, source: str = "fiber-375km") -> Settings:
        symbols = PAPER_SYMBOLS if self.full else FIBER_SYMBOLS
        return {"source": source, "link.power_dbm": power_dbm, "link.symbols": symbols}

    def add_pairwise_claim(
        self, claim: str, pairs: Iterable[tuple[Quality, Quality]], published: str = "yes"
    ) -> None:
        """The claim holds if the first of every pair has significantly fewer errors."""
        wins = [has_fewer_errors(*pair) for pair in pairs]
        counts = f"better in {wins.count(True)} and worse in {wins.count(False)} of {len(wins)}"
        self.add_claim(claim, published, f"{counts} pairs", combine_verdicts(wins))

    def add_reduction_claim(self, claim: str, published: float, before: int, after: int) -> None:
        """The claim holds if 1 - after / before is within half a point of `published`."""
        measured = 1 - after / before if before and after is not None else None
        holds = None if measured is None else abs(measured - published) < 0.005
        self.add_claim(claim, format_fraction(published), format_fraction(measured), holds)


def has_fewer_errors(one: Quality, other: Quality) -> bool | None:
    """Whether `one` has fewer errors than `other`; None if the difference is not significant."""
    if one.bits is None or other.bits is None:
        return None
    difference = compute_gain(other, one)
    return True if difference.significant else False if difference.worse else None


def combine_verdicts(verdicts: list[bool | None]) -> bool | None:
    return False if False in verdicts else None if None in verdicts else True


def is_ber_below(quality: Quality, limit: float) -> bool | None:
    if quality.ber_low is None or quality.ber_high is None:
        return None
    return True if quality.ber_high < limit else False if quality.ber_low > limit else None


def compute_q_difference_db(before: Quality, after: Quality) -> float | None:
    return None if before.q_db is None or after.q_db is None else after.q_db - before.q_db


def format_fraction(fraction: float | None) -> str:
    return UNDEFINED if fraction is None else f"{fraction:.1%}"
