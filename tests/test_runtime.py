"""Process-wide behavior: telemetry, the CPU limit and library output."""

import os
import subprocess
import sys

import psutil
import pytest

from hwnleq.threads import get_cpu_limit, use_one_onnxruntime_thread

# A stub, because a regression would make the real library start its telemetry.
ONNXRUNTIME_STUB = """
import os
print("variable:", os.environ.get("ORT_DISABLE_TELEMETRY"))
def disable_telemetry_events():
    print("events disabled")
"""


@pytest.mark.parametrize(
    ("imports", "expected"),
    [
        ("hwnleq, onnxruntime", ["variable: 1"]),
        ("onnxruntime, hwnleq", ["variable: None", "events disabled"]),
    ],
)
def test_importing_hwnleq_disables_telemetry(imports, expected, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(ONNXRUNTIME_STUB)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    program = f"import sys; sys.path.insert(0, sys.argv[1]); import {imports}"
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.splitlines() == expected


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("", 8), ("3", 3), (" 3,2", 3), ("64", 8), ("0", 8), ("-1", 8), ("many", 8)],
)
def test_the_cpu_limit_is_the_smaller_of_variable_and_affinity(variable, expected, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert get_cpu_limit() == expected


def test_a_default_onnxruntime_session_starts_no_thread_under_the_limit():
    import onnxruntime
    from onnx import parser

    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    environment = dict(os.environ)
    existing_ids = {thread.id for thread in psutil.Process().threads()}
    with use_one_onnxruntime_thread():
        session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session and {thread.id for thread in psutil.Process().threads()} <= existing_ids
    assert os.environ == environment


def test_loading_brevitas_for_training_prints_nothing(tmp_path):
    """A CUDA build of PyTorch warns when it finds CUDA_HOME and no device."""
    environment = os.environ | {"CUDA_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", "import hwnleq.training.user_module"]
    assert subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT) == b""
