"""An open capture file, independent of its format."""

import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from csv import Error as CsvError
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.containers import read_hdf5_variables, read_numpy_variables
from hwnleq.io.matlab import read_matlab_variables
from hwnleq.io.names import VariableName, parse_name
from hwnleq.io.sigmf_recording import SIGMF_SUFFIXES, read_sigmf_variables
from hwnleq.io.variables import MAX_VARIABLES, Variable, require_count, require_size

BINARY_READERS = {
    **dict.fromkeys((".npz", ".npy"), read_numpy_variables),
    ".mat": read_matlab_variables,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), read_hdf5_variables),
    **dict.fromkeys(SIGMF_SUFFIXES, read_sigmf_variables),
}
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
SUFFIXES = (*BINARY_READERS, *TEXT_SUFFIXES)
MAX_COLUMNS = 16
MIN_SIGNAL_LENGTH = 100
# What the libraries raise for a truncated file or a different format.
CORRUPT_FILE_ERRORS = (
    *(OSError, ValueError, TypeError, EOFError, LookupError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error, CsvError, TokenError),
)


@dataclass(frozen=True, eq=False)
class Column:
    key: str  # in the syntax of `rx_key`
    values: NDArray
    file_name: str | None = None  # set where several files form one signal

    @property
    def name(self) -> VariableName:
        return parse_name(self.key)

    @property
    def label(self) -> str:
        return f"{self.key} in {self.file_name}" if self.file_name else self.key


@dataclass
class CaptureFile:
    path: Path
    variables: dict[str, Variable]
    _loaded: dict[str, NDArray] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        return self.path.suffix.lower() in TEXT_SUFFIXES

    @property
    def signal_names(self) -> list[str]:
        """Names of the variables whose shape can hold samples or symbols."""
        longest = max((variable.length for variable in self.variables.values()), default=0)
        min_length = max(min(MIN_SIGNAL_LENGTH, longest), 2)
        return [
            name
            for name, variable in self.variables.items()
            if variable.length >= min_length and 0 < variable.size <= MAX_COLUMNS * variable.length
        ]

    def create_error(self, message: str) -> InputError:
        """Return an error with `message`, followed by the variables of this file."""
        names = self.signal_names or list(self.variables)
        shapes = {name: " x ".join(map(str, self.variables[name].shape)) for name in names[:20]}
        shown = [f"{name} ({shape or 1})" for name, shape in shapes.items()]
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        contents = ", ".join(shown) or "no numeric arrays"
        return InputError(f"{message} {self.path.name} contains {contents}{more}.")

    def find_variable(self, key: str) -> str | None:
        """Return the variable name for `key`, ignoring case unless that is ambiguous."""
        if key in self.variables:
            return key
        normalized = re.sub(r"^/", "", key.strip()).replace("/", ".").lower()
        matches = [name for name in self.variables if name.lower() == normalized]
        return matches[0] if len(matches) == 1 else None

    def load_variable(self, name: str) -> NDArray:
        if name not in self._loaded:
            variable = self.variables[name]
            loaded_bytes = sum(array.nbytes for array in self._loaded.values())
            with translate_read_errors(self.path):
                require_size(name, loaded_bytes + variable.nbytes, variable.length)
                self._loaded[name] = variable.load()
        return self._loaded[name]

    def load_columns(self, name: str) -> list[Column]:
        """Return the vectors of a variable. Time runs along the longer dimension."""
        variable = self.variables[name]
        dimensions = [size for size in variable.shape if size != 1]
        if len(dimensions) > 2 or not 0 < variable.size <= MAX_COLUMNS * variable.length:
            raise InputError(
                f"{name} in {self.path.name} has the shape {variable.shape}. "
                "Save one record as a vector, or as a matrix of samples x channels."
            )
        array = np.atleast_2d(self.load_variable(name).squeeze())
        rows = array.T if len(array) > array.shape[1] else array
        if len(rows) == 1:
            return [Column(name, rows[0])]
        return [Column(f"{name}:{index}", values) for index, values in enumerate(rows)]


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert a reader's exception to an InputError that names `path`."""
    try:
        with np.errstate(all="ignore"):  # non-finite values are reported separately
            yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except PermissionError:
        raise InputError(f"Permission denied: cannot read {path}.") from None
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Save a shorter record.") from None
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(
            f"{path.name} is corrupt or is not a {path.suffix} file ({str(error).strip()[:200]}). "
            "Save or copy it again."
        ) from error


def open_source(path: Path, stack: ExitStack) -> CaptureFile:
    """List the variables of `path`, which stays open until `stack` closes."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot read {path.name}. Save the capture as {', '.join(SUFFIXES)}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path.name} is empty. Save or copy it again.")
    with translate_read_errors(path):
        if suffix in BINARY_READERS:
            found = BINARY_READERS[suffix](path, stack)
        else:
            from hwnleq.io.text import read_text_variables

            found = read_text_variables(path)
        variables = dict(islice(found, MAX_VARIABLES + 1))
        require_count(len(variables))
    return CaptureFile(path, variables)
