"""Which design each vendor report in a run directory was made from.

A report belongs to the digest in the stamp of hwnleq's work directory, or to that of the source
snapshot beside it. Any other report belongs to the design that the run held when the report was
first recorded in the index.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.targets.resources import Design
from hwnleq.toolchain.cosim import REPORT_PATTERN as COSIM_REPORT_PATTERN
from hwnleq.toolchain.reports.read import find_report_paths

VENDOR_DIRECTORY = (
    "vendor"  # holds <design>/<tool>; apart from hls/ and rtl/, which a rerun replaces
)
STAMP = "sources.sha256"  # in a work directory: the digest of the design that the tool received
SNAPSHOT = "source_snapshot"  # out_of_context.tcl copies the Verilog that it reads into this
INDEX = f"{VENDOR_DIRECTORY}/report_index.json"

type DesignDigests = dict[Design, str]

_SOURCES = ("*.v", "project.tcl", "firmware/*.cpp", "firmware/*.h", "firmware/weights/*.h")
_INCLUDES = ("*.vh", "firmware/nnet_utils/*.h")
_INDEX_FORMAT = TypeAdapter(dict[str, DesignDigests])  # keyed by the SHA-256 of a report


def compute_source_digest(design_directory: Path) -> str:
    """The SHA-256 of the generated sources in `hls/` or `rtl/`."""
    return _hash_files(design_directory, _SOURCES)


def compute_design_digest(design_directory: Path) -> str:
    """The digest of the sources, then that of the library headers that they include."""
    return f"{compute_source_digest(design_directory)}-{_hash_files(design_directory, _INCLUDES)}"


def is_same_design(recorded_digest: str, current_digest: str) -> bool:
    """Stamps in stored runs may hold only the digest of the sources."""
    return recorded_digest in (current_digest, current_digest.partition("-")[0])


def read_stamp(work_directory: Path) -> str | None:
    stamp = work_directory / STAMP
    return stamp.read_text("ascii", "replace").strip() if stamp.is_file() else None


def find_cosim_reports(run_directory: Path) -> list[Path]:
    paths = sorted(run_directory.glob(COSIM_REPORT_PATTERN))
    return [path for path in paths if "/." not in f"/{path.relative_to(run_directory)}"]


class Provenance:
    """Reads the index of a run directory; only `record_report_designs` writes it."""

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        self.current: DesignDigests = {
            design: compute_design_digest(run_directory / design) for design in get_args(Design)
        }
        path = run_directory / INDEX
        try:
            self.index = _INDEX_FORMAT.validate_json(path.read_bytes()) if path.is_file() else {}
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged. Restore it, or delete it together with any copied-in vendor "
                "reports of earlier designs."
            ) from error

    def is_current(self, report_path: Path, design: Design) -> bool:
        return is_same_design(self.get_digests(report_path).get(design, ""), self.current[design])

    def get_digests(self, report_path: Path) -> DesignDigests:
        """The digests of the designs that the report can describe."""
        match report_path.relative_to(self.run_directory).parts:
            case (top, "hls" | "rtl" as design, tool, _, *_) if top == VENDOR_DIRECTORY:
                if stamp := read_stamp(self.run_directory / VENDOR_DIRECTORY / design / tool):
                    return {design: stamp}
        digests = self.index.get(_hash_report(report_path), self.current)
        if (snapshot := report_path.with_name(SNAPSHOT)).is_dir():
            return digests | {"rtl": compute_design_digest(snapshot)}
        return digests


def record_report_designs(run_directory: Path) -> None:
    """Index every new report. Call this before a design is replaced, with the run locked."""
    paths = [*find_report_paths(run_directory), *find_cosim_reports(run_directory)]
    if not paths:
        return
    provenance = Provenance(run_directory)
    index = {_hash_report(path): provenance.get_digests(path) for path in paths} | provenance.index
    if index != provenance.index:
        write_text(run_directory / INDEX, _INDEX_FORMAT.dump_json(index, indent=1).decode())


def _hash_report(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _hash_files(directory: Path, patterns: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in directory.glob(pattern)):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()
