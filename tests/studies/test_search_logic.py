"""The sampler, scheduler and objective of a search, on synthetic results."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwnleq.config.loader import load_recipe
from hwnleq.errors import FitError, InputError
from hwnleq.reporting.schema import Report
from hwnleq.signals.metrics import Quality
from hwnleq.signals.signature import SignalFormat
from hwnleq.studies.cluster import TaskResult
from hwnleq.studies.search.objective import Search, Trial
from hwnleq.studies.search.sampler import propose_settings
from hwnleq.studies.search.scheduler import TrialScheduler
from hwnleq.studies.search.space import build_spaces
from hwnleq.studies.search.state import SearchState
from hwnleq.studies.search.trials import TrialStore
from hwnleq.studies.search.winner import SearchFailed, finish_search
from hwnleq.targets.resources import ResourceRow, Usage
from hwnleq.targets.target import Target
from hwnleq.toolchain.yosys_result import YosysResult
from hwnleq.training.settings import MODELS

LIMITS = {"dsp": 100, "lut": 1000, "carry": 100}
MLP = MODELS["mlp"]().model_dump()


def make_spaces(fixed=None, first=MLP, rails=2, from_recipe=False):
    signal = SimpleNamespace(signal_format=SignalFormat.from_levels(2, rails, 4))
    return build_spaces(signal, first, fixed or {}, from_recipe=from_recipe)


def make_quality(errors):
    return Quality(errors / 1e5, errors, 100_000)


def make_trial(number, errors, lut, dsp=0, table=MLP):
    usage = Usage(dsp=dsp, lut=lut, carry=0)
    return Trial(number=number, settings=table, validation=make_quality(errors), predicted=usage)


def make_mapping(lut):
    usage = Usage(lut=lut, carry=0)
    row = ResourceRow(design="rtl", tool="yosys", stage="synthesis", **usage.model_dump())
    return YosysResult(row=row, layers={}, mode="")


def make_search(trials, directory=None):
    return Search(directory, "<link>", Target(), None, LIMITS, make_quality(500), trials, 0)


class FakePool:
    """Completes each task at once. `get_fields(trial)` returns the fields that it sets."""

    worker_count = 2

    def __init__(self, get_fields):
        self.get_fields, self.waiting, self.seen = get_fields, [], []

    def submit_task(self, tag, run_task, work, trial):
        self.waiting.append((run_task, trial))
        self.seen.append(trial.number)

    def wait_for_result(self):
        run_task, trial = self.waiting.pop(0)
        if self.get_fields is None:
            return trial, TaskResult(error="The Dask worker terminated.")
        return trial, TaskResult(
            run_task(lambda _, trial: trial.model_copy(update=self.get_fields(trial)), trial)
        )


def make_scheduler(directory, trials, minutes=math.inf, max_trials=10):
    store = TrialStore(directory, load_recipe("thz-reference"), Target())
    return TrialScheduler(
        make_search(trials, directory), store, SearchState(question={}), minutes, max_trials
    )


@pytest.mark.parametrize("index", range(6))
@settings(max_examples=8)
@given(data=st.data())
def test_every_point_of_a_space_is_a_model_and_maps_back(index, data):
    space = make_spaces()[index]
    indices = {
        name: data.draw(st.integers(0, each.high)) for name, each in space.distributions.items()
    }
    table = space.decode_indices(indices, space.get_initial_settings()[0])
    assert (
        space.decode_indices(space.encode_settings(table), space.get_initial_settings()[0]) == table
    )


@pytest.mark.parametrize("index", range(6))
def test_every_hyperparameter_changes_the_model(index):
    space = make_spaces()[index]
    top = {name: each.high for name, each in space.distributions.items()}
    base = space.get_initial_settings()[0]
    for name in top:
        assert space.decode_indices(top | {name: 0}, base) != space.decode_indices(top, base), name


def test_fixed_settings_hold_and_choose_the_models():
    fixed = {"hidden": [5], "weight_bits": 3, "bits": {"fc1_output": 4}}
    space, other = make_spaces(fixed, MLP | fixed)
    assert (space.name, other.name) == ("mlp", "dnn")
    lowest = space.decode_indices(
        dict.fromkeys(space.distributions, 0), space.get_initial_settings()[0]
    )
    for table in [*space.get_initial_settings(), lowest]:
        assert (table["hidden"], table["weight_bits"], table["bits"]) == tuple(fixed.values())


def test_a_real_signal_has_no_split_step():
    names = [space.name for space in make_spaces(rails=1)]
    assert names == ["mlp", "perturbation", "volterra", "trellis", "cnn", "dnn"]
    split_step = MODELS["split-step"]().model_dump()
    with pytest.raises(InputError, match="needs I and Q"):
        make_spaces({"name": "split-step"}, split_step, rails=1)


def test_a_recipe_is_tried_first_then_each_other_model():
    own = MODELS["volterra"](first_order_symbols=21).model_dump()
    spaces, running = make_spaces(first=own, from_recipe=True), []
    for number in range(4):
        running.append(
            Trial(number=number, settings=propose_settings(spaces, [], running, LIMITS, 0))
        )
    assert running[0].settings == own
    assert len({each.model for each in running}) == 4


def test_optuna_finds_a_better_design_that_fits_than_any_start():
    def result(number, table):
        size = table["hidden"][0] * table["window_symbols"]
        return make_trial(number, 30_000 // size, 4 * size, table=table)

    fixed = {key: MLP[key] for key in ("name", "share_channels", "input_bits")}
    spaces, done = make_spaces(fixed), []
    for number in range(10):
        done.append(result(number, propose_settings(spaces, done, [], LIMITS, 0)))
    assert len({str(each.settings) for each in done}) == 10
    errors = [
        each.validation.errors if each.compute_limit_fraction(LIMITS) <= 1 else math.inf
        for each in done
    ]
    assert min(errors[4:]) < min(errors[:4])


def test_the_best_design_is_fitted_again_within_lower_limits():
    fixed = {"name": "mlp", "fit_to_part": True, "fit_limits": LIMITS}
    spaces = make_spaces(fixed)
    first, second, *_ = spaces[0].get_initial_settings()
    done = [make_trial(1, 200, 900, table=first), make_trial(2, 100, 500, table=second)]
    # The best design takes half of the limits, and the third trial aims at 70% of that.
    expected = second | {"fit_limits": {"dsp": 35, "lut": 350, "carry": 35}}
    assert propose_settings(spaces, done, [], LIMITS, 0) == expected


def test_trials_that_cannot_be_fitted_are_a_failed_check(tmp_path):
    def fail_to_fit(_):
        raise FitError("The design does not fit.")

    scheduler = make_scheduler(tmp_path, [], max_trials=2)
    scheduler.run_trials(FakePool(fail_to_fit), lambda *_: MLP)
    with pytest.raises(SearchFailed, match="No design fits"):
        finish_search(scheduler.search, scheduler.store, force=False)
    assert (tmp_path / "search.csv").read_text().count("too large") == 2


@given(st.lists(st.tuples(*[st.integers(1, 6)] * 3), min_size=1, max_size=12, unique=True))
def test_front_is_what_nothing_dominates(points):
    front = make_search([make_trial(number, *point) for number, point in enumerate(points)]).front
    expected = {
        point
        for point in points
        if not any(
            other != point and all(map(int.__le__, other, point, strict=True)) for other in points
        )
    }
    assert {points[each.number] for each in front} == expected


def test_yosys_overrides_the_prediction(tmp_path):
    luts = {1: 1200, 2: 990, 3: 995, 4: 900, 5: 800, 6: 700, 7: 600}
    scheduler = make_scheduler(
        tmp_path, [make_trial(number, 10 * number, lut) for number, lut in luts.items()]
    )
    pool = FakePool(lambda trial: {"mapping": make_mapping(int(1.1 * trial.predicted.lut))})
    pool.worker_count = 1
    scheduler.run_finalists(pool)
    assert pool.seen == [2, 4, 5, 6]
    assert scheduler.search.winner.number == 4


def test_out_of_time_one_finalist_is_still_confirmed(tmp_path):
    scheduler = make_scheduler(
        tmp_path, [make_trial(number, 10 * number, 500) for number in (1, 2, 3)], 1
    )
    scheduler.state.seconds = {"trials": 60, "finalists": 60}
    scheduler.run_finalists(pool := FakePool(lambda _: {"mapping": make_mapping(500)}))
    assert (scheduler.can_start_trial(), pool.seen) == (False, [1])


def test_failures_are_stored_and_listed_and_stop_nothing(tmp_path):
    def get_fields(each):
        if each.number == 2:
            raise InputError("Training <diverged>.")
        return {"validation": make_quality(100), "predicted": Usage(lut=2000, carry=0)}

    scheduler = make_scheduler(tmp_path, [], max_trials=4)
    scheduler.run_trials(FakePool(get_fields), lambda *_: MLP)
    scheduler = replace(scheduler, max_trials=5)
    scheduler.run_trials(FakePool(None), lambda *_: MLP)
    assert scheduler.store.load_trials() == scheduler.search.trials
    assert [each.number for each in scheduler.search.failed_trials] == [2, 5]
    with pytest.raises(SearchFailed, match="smallest uses 200%"):
        finish_search(scheduler.search, scheduler.store, force=False)
    page = (tmp_path / "search.html").read_text()
    assert "Training &lt;diverged&gt;" in page and "worker terminated" in page
    assert "<link>" not in page


def test_winner_is_held_to_the_limits_as_it_was_rebuilt(tmp_path, monkeypatch):
    finalist = make_trial(1, 10, 900).model_copy(update={"mapping": make_mapping(900)})
    report = Report(model="mlp", mapping=make_mapping(1100))
    monkeypatch.setattr("hwnleq.studies.search.winner._run_winner", lambda *_: report)
    with pytest.raises(SearchFailed, match="own run exceeds"):
        finish_search(make_search([finalist], tmp_path), None, force=False)
    assert "1,100 of 1,000 LUTs" in (tmp_path / "search.html").read_text()
