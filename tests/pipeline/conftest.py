import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import hwnleq
from hwnleq.pipeline.executor import Run
from tests.pipeline import tiny


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("lab") / "it's a $(capture) <b>测.npz"
    rx, tx = tiny.create_link()
    np.savez(path, rx=rx, tx=tx, symbol_rate=1e9, sample_rate=1e9)
    return path


@pytest.fixture(scope="session")
def exported_once(tmp_path_factory, capture):
    directory = tmp_path_factory.mktemp("exported") / "run"
    return hwnleq.run(capture, directory, until="export", settings=tiny.SETTINGS).folder


@pytest.fixture
def exported(exported_once, tmp_path):
    """A run up to `export`, for a test to change."""
    return shutil.copytree(exported_once, tmp_path / "run")


@pytest.fixture
def executed_stages(monkeypatch):
    """The names of the stages that ran in this process."""
    names, execute_stage = [], Run._execute_stage

    def record_stage(run, stage, execute):
        names.append(stage.name)
        execute_stage(run, stage, execute)

    monkeypatch.setattr(Run, "_execute_stage", record_stage)
    return names


@pytest.fixture
def expect_unchanged():
    @contextmanager
    def check(directory):
        before = tiny.read_files(directory)
        yield
        assert tiny.read_files(directory) == before

    return check
