"""The variables of a SigMF recording: its samples and its numeric global fields."""

import json
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.variables import Variable, Variables, require_size, wrap_array

SIGMF_SUFFIXES = (".sigmf-meta", ".sigmf-data", ".sigmf")


def list_recording_files(path: Path) -> list[Path]:
    """The metadata and dataset files of a SigMF pair, and for any other capture `path` alone."""
    if path.suffix.lower() not in (".sigmf-meta", ".sigmf-data"):
        return [path]
    metadata_path = path.with_suffix(".sigmf-meta")
    _require_file(metadata_path)
    require_size(metadata_path.name, metadata_path.stat().st_size)
    with _translate_errors():
        name = json.loads(metadata_path.read_bytes())["global"].get("core:dataset")
        if name and Path(name).name != name:
            raise InputError(
                f"core:dataset is {name!r}. It must name a file in the same directory."
            )
    dataset_path = path.with_name(name) if name else path.with_suffix(".sigmf-data")
    _require_file(dataset_path)
    return [metadata_path, dataset_path]


def read_sigmf_variables(path: Path, stack: ExitStack) -> Variables:
    import sigmf

    path = list_recording_files(path)[0]
    with _translate_errors():
        recording = sigmf.fromfile(path, skip_checksum=True)
        _require_contiguous(recording.get_captures())
        fields = recording.get_global_info()

    def load_samples() -> NDArray:
        with _translate_errors():
            return sigmf.fromfile(path, skip_checksum="core:sha512" not in fields).read_samples()

    shape = (recording.sample_count, recording.num_channels)
    byte_count = shape[0] * shape[1] * (8 if recording.is_complex_data else 4)
    yield "data", Variable(shape, byte_count, load_samples)
    for key, value in fields.items():
        if type(value) in (int, float):
            name = "sample_rate_hz" if key == "core:sample_rate" else key.replace(":", ".")
            yield name, wrap_array(np.array(float(value)))


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"The SigMF recording lacks {path}. Keep its two files in one directory.")


def _require_contiguous(segments: list[dict[str, Any]]) -> None:
    first_offset = None
    for index, segment in enumerate(segments):
        start = segment.get("core:sample_start", 0)
        offset = segment.get("core:global_index", start + (first_offset or 0)) - start
        first_offset = offset if first_offset is None else first_offset
        if index and (offset != first_offset or segment.get("core:header_bytes")):
            raise InputError(
                f"The recording is not contiguous at sample {start:,}, by core:global_index or "
                "core:header_bytes. Save one capture segment as a separate recording."
            )


@contextmanager
def _translate_errors() -> Iterator[None]:
    from jsonschema import ValidationError
    from sigmf.error import SigMFError

    malformed = (SigMFError, ValidationError, UserWarning, ValueError, LookupError, TypeError)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "Data source")  # a truncated dataset is only a warning
            yield
    except (*malformed, AttributeError, ArithmeticError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        raise InputError(f"Invalid SigMF recording ({cause}). Save or copy it again.") from error
