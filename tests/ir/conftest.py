import pytest

from hwnleq.frontends.qonnx import verification


@pytest.fixture(autouse=True)
def few_executor_calls(monkeypatch):
    """Both of the check's ways to run a model are still taken, at a fraction of the time."""
    monkeypatch.setattr(verification, "EXECUTOR_CALLS", 2)
