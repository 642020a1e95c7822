"""Scheduling trials and then finalists on the workers, each phase within its time budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hwnleq import progress
from hwnleq.studies.cluster import WorkerPool
from hwnleq.studies.search.objective import Search, Trial
from hwnleq.studies.search.report import format_trial
from hwnleq.studies.search.state import Phase, SearchState
from hwnleq.studies.search.trials import TrialStore, TrialTask

FINALIST_COUNT = 3
MAX_TRIALS = 1000  # fitting a Gaussian process takes cubic time in the trial count
# Tasks start within these fractions of the budget. The rest is for their tails and the winner.
TIME_FRACTIONS: dict[Phase, float] = {"trials": 0.6, "finalists": 0.1}

Proposer = Callable[[list[Trial], list[Trial]], dict[str, Any] | None]  # from done and running
TrialSelector = Callable[[list[Trial]], Trial | None]  # from running


@dataclass
class TrialScheduler:
    search: Search  # the current results
    store: TrialStore
    state: SearchState
    minutes: float
    max_trials: int

    def can_start_trial(self, running: int = 0) -> bool:
        count = len(self.search.trials) + running
        return count < self.max_trials and (count == 0 or self._has_time("trials"))

    def select_finalist(self, running: list[Trial]) -> Trial | None:
        """The best design predicted to fit. The time limit applies only once one is confirmed."""
        search, limits = self.search, self.search.limits
        # Once a finalist exceeds a limit, designs with a prediction at least as large are skipped.
        oversized = [trial for trial in search.finalists if not search.is_within_limits(trial)]
        predictions = (trial.model_copy(update={"mapping": None}) for trial in oversized)
        cutoff = min((p.compute_limit_fraction(limits) for p in predictions), default=math.inf)
        fitting = filter(search.is_within_limits, search.ranking)
        candidates = [t for t in fitting if t.mapping or t.compute_limit_fraction(limits) < cutoff]
        finalists = candidates[: FINALIST_COUNT if self._has_time("finalists") else 1]
        return next((each for each in finalists if not each.mapping and each not in running), None)

    def run_trials(self, pool: WorkerPool, propose: Proposer) -> None:
        def propose_trial(running: list[Trial]) -> Trial | None:
            done = self.search.trials
            settings = self.can_start_trial(len(running)) and propose(done, running)
            last = max((trial.number for trial in (*done, *running)), default=0)
            return Trial(number=last + 1, settings=settings) if settings else None

        with progress.show_task("Running trials"):
            self._run_phase(pool, "trials", propose_trial, TrialStore.train_trial)

    def run_finalists(self, pool: WorkerPool) -> None:
        with progress.show_task("Synthesizing the finalists with Yosys"):
            self._run_phase(pool, "finalists", self.select_finalist, TrialStore.synthesize_trial)

    def _has_time(self, phase: Phase) -> bool:
        return self.state.seconds[phase] < 60 * self.minutes * TIME_FRACTIONS[phase]

    def _run_phase(
        self, pool: WorkerPool, phase: Phase, select_trial: TrialSelector, task: TrialTask
    ) -> None:
        running: list[Trial] = []
        start = time.monotonic() - self.state.seconds[phase]
        while True:
            while len(running) < pool.worker_count and (trial := select_trial(running)):
                running.append(trial)
                pool.submit_task(trial, self.store.run_task, task, trial)
            if not running:
                return
            trial, result = pool.wait_for_result()
            running.remove(trial)
            failed = trial.model_copy(update={"error": result.error})
            finished = result.value or self.store.save_trial(failed)
            self.state.seconds[phase] = time.monotonic() - start
            self.state.save_file(self.store)
            by_number = {each.number: each for each in (*self.search.trials, finished)}
            trials = [by_number[number] for number in sorted(by_number)]
            self.search = replace(self.search, trials=trials, minutes=self.state.minutes)
            progress.print_status(format_trial(self.search, finished))
