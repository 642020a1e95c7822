"""Proposing the next trial. It depends only on the stored trials, so a search resumes from them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from hwnleq.studies.search.objective import Limits, Trial, rank_trials
from hwnleq.studies.search.space import GridIndices, ModelTable, SearchSpace

COMPETITIVE_MARGIN_DB = 0.3  # models within this of the best fitting design share the trials
EXPLORATION_PERIOD = 12  # one trial in this many goes to a model outside that margin
# Limits of successive trials, relative to the best design's size, to populate the Pareto front.
COST_TARGETS = (None, None, 0.7, None, None, None, 0.4)
OVERSIZE_PENALTY_DB = 4.0  # per factor e above the limit, for trials without fit_to_part
MAX_SAMPLING_ATTEMPTS = 20  # to find settings that have not been tried


def propose_settings(
    spaces: list[SearchSpace], done: list[Trial], running: list[Trial], limits: Limits, seed: int
) -> ModelTable | None:
    """Return None if all candidates were tried, or if a result of `running` is needed first."""
    tried = [trial.settings for trial in (*done, *running)]
    for space in spaces:
        if not any(table["name"] == space.name for table in tried):
            return space.get_initial_settings()[0]
    scored = rank_trials(done, limits)
    if (smaller := _shrink_best_design(scored, limits, len(tried))) and smaller not in tried:
        return smaller
    for space in _order_spaces(spaces, scored, limits, len(tried)):
        if untried := [table for table in space.get_initial_settings() if table not in tried]:
            return untried[0]
        if model_trials := [trial for trial in scored if trial.model == space.name]:
            model_running = [trial.settings for trial in running if trial.model == space.name]
            samples = _sample_settings(space, model_trials, model_running, limits, len(tried), seed)
            if table := next((table for table in samples if table not in tried), None):
                return table
    return None


def _shrink_best_design(scored: list[Trial], limits: Limits, trial_index: int) -> ModelTable | None:
    """The best trial's settings with lower limits, if COST_TARGETS has one for `trial_index`."""
    best = next((trial for trial in scored if trial.compute_limit_fraction(limits) <= 1), None)
    cost_target = COST_TARGETS[trial_index % len(COST_TARGETS)]
    if not (cost_target and best and best.settings.get("fit_to_part")):
        return None
    fraction = cost_target * best.compute_limit_fraction(limits)
    return best.settings | {"fit_limits": {key: int(fraction * limits[key]) for key in limits}}


def _order_spaces(
    spaces: list[SearchSpace], scored: list[Trial], limits: Limits, trial_index: int
) -> list[SearchSpace]:
    """The spaces by priority for this trial. The best model gets at least every second trial."""
    fitting = [trial for trial in scored if trial.compute_limit_fraction(limits) <= 1]
    min_score_db = fitting[0].score_db - COMPETITIVE_MARGIN_DB if fitting else -math.inf
    names = [trial.model for trial in (*fitting, *scored) if trial.score_db >= min_score_db]
    by_name = {space.name: space for space in spaces}
    competitive = [by_name[name] for name in dict.fromkeys(names)] or spaces
    trailing = [space for space in spaces if space not in competitive]
    if trailing and trial_index % EXPLORATION_PERIOD == EXPLORATION_PERIOD - 1:
        chosen = trailing[trial_index // EXPLORATION_PERIOD % len(trailing)]
    else:
        chosen = competitive[trial_index % 2 and trial_index // 2 % len(competitive)]
    return [chosen, *(space for space in (*competitive, *trailing) if space is not chosen)]


def _sample_settings(
    space: SearchSpace,
    scored: list[Trial],
    running: list[ModelTable],
    limits: Limits,
    trial_index: int,
    seed: int,
) -> Iterator[ModelTable]:
    """Optuna fits a Gaussian process to the gain of each structure. Retries are random."""
    scores: dict[tuple[int, ...], float] = {}  # the best of each structure, over all limits

    def compute_score(trial: Trial) -> float:
        excess = math.log(max(trial.compute_limit_fraction(limits), 1))
        return trial.score_db - OVERSIZE_PENALTY_DB * excess

    ranked = sorted(scored, key=compute_score)
    for trial in ranked:
        scores[tuple(space.encode_settings(trial.settings).values())] = compute_score(trial)
    center, distributions, seed = ranked[-1], space.distributions, (seed + trial_index) % 2**32
    # Clip the worst scores, whose variance would otherwise dominate the Gaussian process.
    floor_db = 2 * median(scores.values()) - compute_score(center) - COMPETITIVE_MARGIN_DB
    with _silence_optuna():
        sampler = _TrustRegionSampler(space.encode_settings(center.settings), seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        create = partial(create_trial, distributions=distributions)
        for point, score in scores.items():
            params = dict(zip(distributions, point, strict=True))
            study.add_trial(create(value=max(score, floor_db), params=params))
        for table in running:
            study.add_trial(create(state=TrialState.RUNNING, params=space.encode_settings(table)))
    for attempt in range(MAX_SAMPLING_ATTEMPTS):
        with _silence_optuna():
            indices = study.ask(distributions).params
        yield space.decode_indices(indices, center.settings)
        study.sampler = optuna.samplers.RandomSampler(seed=(seed + attempt) % 2**32)


class _TrustRegionSampler(optuna.samplers.GPSampler):
    """Samples within a quarter of each range around `center`.

    With a few dozen trials, a Gaussian process would try only the corners.
    """

    def __init__(self, center: GridIndices, seed: int) -> None:
        super().__init__(seed=seed, n_startup_trials=1)
        self._center = center

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        region: dict[str, BaseDistribution] = {}
        for name, distribution in super().infer_relative_search_space(study, trial).items():
            assert isinstance(distribution, IntDistribution)
            center = self._center[name]
            radius = max(distribution.high // 4, 1)
            low, high = max(center - radius, 0), min(center + radius, distribution.high)
            region[name] = IntDistribution(low, high)
        return region


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
