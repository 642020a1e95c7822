"""A testbench passes only with a PASS line, compared symbols, no mismatch and exit code 0."""

import pytest

from hwnleq.ir.equivalence import Check
from hwnleq.toolchain.testbench import run_testbench


def run_script(script, directory):
    return run_testbench(["sh", "-c", script], directory, directory / "log", 60, "method")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 'PASS: 9 symbols, 0 mismatches.'", Check("pass", 9, 0, "method")),
        ("echo 'PASS: 9 symbols, 0 mismatches'", Check("pass", 9, 0, "method")),
        ("echo 'FAIL: 9 symbols, 2 mismatches: at 3'; exit 1", Check("fail", 9, 2, "at 3")),
        ("echo 'FAIL: 9 symbols, 0 mismatches: weights'", Check("fail", 9, 0, "weights")),
    ],
)
def test_verdict_line_is_parsed(script, expected, tmp_path):
    assert run_script(script, tmp_path) == expected


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "echo 'PASS: 9 symbols, 0 mismatches'; exit 3",
        "echo 'PASS: 0 symbols, 0 mismatches'",
        "echo 'PASS: 9 symbols, 1 mismatches'",
    ],
)
def test_incomplete_pass_fails(script, tmp_path):
    assert run_script(script, tmp_path).status == "fail"
