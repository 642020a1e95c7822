from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import hwnleq  # noqa: F401  # disables ONNX Runtime's telemetry before a test imports qonnx

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, suppress_health_check=[*HealthCheck]
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside():
    """Real captures, reports and models made by others, which the project does not ship."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "outside"
    if not folder.is_dir():
        pytest.skip("third-party data is not in ../shared/outside")
    return folder
