"""A kill between any two file system changes, on trivial stages."""

import itertools
import os
import warnings
from pathlib import Path

from hwnleq.config.loader import load_recipe
from hwnleq.pipeline.executor import Run, Stage
from hwnleq.pipeline.results import StageResult
from hwnleq.pipeline.run_directory import RunDirectory
from tests.pipeline.tiny import read_files


def write_seed(run, scratch):
    (scratch / "steps/first").write_text(str(run.recipe.seed))
    (scratch / "first.txt").write_text(f"seed {run.recipe.seed}")
    return StageResult()


def copy_seed(run, scratch):
    (scratch / "second").mkdir()
    (scratch / "second/copy.txt").write_text((run.path / "steps/first").read_text())
    return StageResult()


STAGES = (
    Stage(
        "first",
        "",
        "",
        write_seed,
        StageResult,
        select_settings=lambda r: r.seed,
        outputs=("steps/first", "first.txt"),
    ),
    Stage("second", "", "", copy_seed, StageResult, dependencies=("first",), outputs=("second",)),
)


def update_run(path, seed):
    directory = RunDirectory(path)
    with directory.acquire_lock():
        Run(directory, load_recipe("thz-reference", {"seed": seed}), STAGES).update_stages(
            ["second"]
        )


def run_until_killed(step, path, seed):
    """Whether there was such a step. The child dies as by SIGKILL, with no clean-up."""
    with warnings.catch_warnings(action="ignore"):  # of other threads, which the child never needs
        pid = os.fork()
    if pid:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 9)
        return status == 9
    counter = itertools.count()
    for name in ("replace", "unlink", "mkdir"):
        real = getattr(Path, name)
        setattr(
            Path, name, lambda *a, f=real, **k: os._exit(9) if next(counter) == step else f(*a, **k)
        )
    try:
        update_run(path, seed)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_kill_at_any_moment_then_a_resume_equals_an_uninterrupted_run(tmp_path):
    def read_results(path):
        return {name: data for name, data in read_files(path).items() if name != "run.json"}

    for seed in (1, 2):
        update_run(tmp_path / f"unbroken{seed}", seed)
    for earlier, resumed in ((None, 2), (1, 2), (1, 1)):
        for step in itertools.count():
            path = tmp_path / f"{earlier}-{resumed}-{step}"
            if earlier:
                update_run(path, earlier)
            if not run_until_killed(step, path, 2):
                break
            update_run(path, resumed)
            assert read_results(path) == read_results(tmp_path / f"unbroken{resumed}")
        assert step > 10
