"""Users' files in `vendor/<design>/<tool>/`, which each run of the tool replaces."""

from collections.abc import Iterator
from contextlib import contextmanager

from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.run_directory import StageRecord, list_files
from hwnleq.toolchain.provenance import compute_design_digest, is_same_design, read_stamp


@contextmanager
def protect_vendor_files(run: Run, design: str, tool: str) -> Iterator[None]:
    """Refuse if a file is not as the tool left it. Afterwards, record the files of this run."""
    directory = f"vendor/{design}/{tool}"
    record_name = f"vendor-{design}-{tool}"
    record_path = run.directory.get_record_path(record_name)
    # Left behind only by a kill, after which the directory holds the tool's unrecorded files.
    running_marker = record_path.with_suffix(".running")
    edits = run.directory.find_hand_edits([record_name], [directory])
    stamp = read_stamp(run.path / directory)
    if stamp and not is_same_design(stamp, compute_design_digest(run.path / design)):
        edits = []  # results for another design are archived whole
    if edits and not (run.force or running_marker.exists()):
        raise InputError(
            f"This would discard {run.path / edits[0]}, which is not recorded as an output of "
            f"{tool}. Move the files that you need out of {directory}, and pass `force=True`."
        )
    edited_inode = (run.path / directory).stat().st_ino if edits else None
    running_marker.touch()
    try:
        yield
    finally:
        files = run.directory.compute_digests(list_files(run.path, [directory]))
        # A failed tool run restores the earlier directory, whose edits remain the user's.
        if files and (run.path / directory).stat().st_ino != edited_inode:
            record = StageRecord(recipe={}, inputs={}, files=files)
            write_text(record_path, record.model_dump_json(indent=1))
        running_marker.unlink()
