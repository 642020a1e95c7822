"""The result of a C/RTL co-simulation: a pass, a mismatch or a tool error.

The vendor's report says `Verilog | Fail | NA` for the last two alike, so the logs decide.
"""

import re
from pathlib import Path

from hwnleq.ir.equivalence import Check
from hwnleq.toolchain.design_files import count_cosim_symbols
from hwnleq.toolchain.reports.text import read_optional_text
from hwnleq.toolchain.testbench import parse_verdicts

REPORT_PATTERN = "**/sim/report/*_cosim.rpt"

_STATUS = re.compile(r"\|\s*Verilog\s*\|\s*(Pass|Fail)\s*\|\s*(NA)?")
_POST_CHECK_FAILURE = "COSIM 212-361"  # the testbench returned non-zero on the RTL's outputs
# COSIM 212-4 closes every failure, so it names no cause.
_TOOL_ERROR = re.compile(r"^(?:ERROR|FATAL_ERROR):(?! \[COSIM 212-(?:4|361)\]).*", re.M)


def read_cosim_result(report_path: Path, design_directory: Path) -> Check:
    """A tool error has the status "not run". `design_directory` is the run's `hls/`."""
    status = _STATUS.search(read_optional_text(report_path))
    # The report is in <project>/<name>_prj/<solution>/sim/report.
    solution_directory = report_path.parent.parent.parent
    project_directory = solution_directory.parent.parent
    symbol_count = count_cosim_symbols(project_directory) or count_cosim_symbols(design_directory)
    if status and status[1] == "Pass":
        return Check.from_counts(symbol_count, 0, "the vendor's verdict")
    log_paths = [
        *report_path.parent.rglob("*.log"),
        *solution_directory.glob("*.log"),
        # After a failed rerun, the log that belongs to the report is earlier.log.
        min(project_directory.glob("earlier.log"), default=project_directory / "run.log"),
        *project_directory.glob("*_hls.log"),
        *project_directory.glob("logs/hls_*.log"),
    ]
    log = "\n".join(map(read_optional_text, log_paths))
    if status and (failures := [check for check in parse_verdicts(log) if check.mismatches]):
        return failures[0]
    if error := _TOOL_ERROR.search(log):
        return Check("not run", detail=f"tool error: {error[0].strip()[:300]}")
    # A latency in place of NA shows that the RTL simulation completed.
    if status and (_POST_CHECK_FAILURE in log or not status[2]):
        return Check("fail", symbol_count, detail="the testbench rejected the RTL's outputs")
    return Check("not run", detail="tool error: no log shows a comparison of the RTL's outputs")
