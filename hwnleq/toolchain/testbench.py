"""The verdict line that the HLS and the RTL testbench both print."""

import re
from pathlib import Path

from hwnleq.ir.equivalence import Check
from hwnleq.toolchain.process import Command, run_tool

_VERDICT = re.compile(r"^(PASS|FAIL): (\d+) symbols, (\d+) mismatches[.:]? *(.*)$", re.MULTILINE)


def parse_verdicts(output: str, pass_detail: str = "") -> list[Check]:
    """One Check per verdict line. A PASS with mismatches or without symbols is a failure."""
    return [
        Check.from_counts(int(symbols), int(mismatches), pass_detail)
        if status == "PASS"
        else Check("fail", int(symbols), int(mismatches), detail.strip())
        for status, symbols, mismatches, detail in _VERDICT.findall(output)
    ]


def run_testbench(
    command: Command, cwd: Path, log: Path, timeout_s: float, pass_detail: str = ""
) -> Check:
    """A pass needs both a PASS line and exit code 0."""
    result = run_tool(command, cwd=cwd, log=log, timeout_s=timeout_s, check=False)
    verdicts = parse_verdicts(result.output, pass_detail)
    if verdicts and (verdicts[0].status == "fail" or result.exit_code == 0):
        return verdicts[0]
    return Check("fail", detail=f"the testbench stopped with status {result.exit_code}; see {log}")
