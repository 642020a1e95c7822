"""The threads that training uses."""

import os
import sys

import psutil
import pytest
import torch

from hwnleq.training.settings import MODELS, TrainSettings
from hwnleq.training.stages import train_float, train_quantized
from hwnleq.training.trainer import Trainer

LARGE_MODEL = MODELS["mlp"](hidden=[160, 160], epochs=0, quantized_epochs=0)


def observe_training(received, directory, monkeypatch, observe):
    """Train with train.threads = 2. Returns the notes, and `observe()` from within each stage."""
    observations, fit = [], Trainer.train_epochs

    def observe_and_fit(*args, **kwargs):
        observations.append(observe())
        return fit(*args, **kwargs)

    monkeypatch.setattr(Trainer, "train_epochs", observe_and_fit)
    arguments = (received, LARGE_MODEL, TrainSettings(threads=2), 0, directory)
    train_float(*arguments)
    return train_quantized(*arguments, directory).notes, observations


@pytest.mark.parametrize(
    ("variable", "cpu_count", "expected"), [("1", 4, 1), ("", 1, 1), ("4", 4, 2)]
)
def test_training_respects_the_cpu_limit(
    fiber, tmp_path, monkeypatch, variable, cpu_count, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "process_cpu_count", lambda: cpu_count)
    notes, thread_counts = observe_training(fiber, tmp_path, monkeypatch, torch.get_num_threads)
    assert set(thread_counts) == {expected}
    assert sum("train.threads = 1" in note for note in notes) == (expected == 1)


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch uses libgomp only on Linux")
def test_libgomp_has_more_threads_than_cpus_so_that_they_sleep(fiber, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)

    def get_thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    existing_ids = get_thread_ids()
    _, observations = observe_training(fiber, tmp_path, monkeypatch, get_thread_ids)
    # The team exists only during its stage, unlike PyTorch's own thread pools.
    first, *_, last = observations
    assert len(first - last - existing_ids) > os.cpu_count()
    assert len(last - first) > os.cpu_count()
