"""`apply`: a run's receiver and bit-accurate reference on new data."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.api.captures import resolve_output_path
from hwnleq.config import loader
from hwnleq.config.loader import StrPath, StrPaths
from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.io.source import open_source
from hwnleq.pipeline.captures import Arrays, convert_arrays
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.outputs import check_replaceable, write_output
from hwnleq.pipeline.records import compute_port_codes, equalize_record
from hwnleq.pipeline.reference_stages import load_model
from hwnleq.pipeline.run_directory import MODEL, RECIPE
from hwnleq.pipeline.runner import load_run, require_hardware
from hwnleq.pipeline.training_stages import load_received
from hwnleq.signals.capture import Capture
from hwnleq.signals.settings import CaptureSettings


@dataclass(frozen=True, eq=False)
class Applied:
    """Row k is for input symbol k. As an array it is `symbols`, or else `outputs`."""

    symbols: NDArray | None = None  # [symbols, channels]: decided points on the scale of tx
    soft: NDArray | None = None  # the same before the decision, if the model gives them
    outputs: NDArray | None = None  # of an imported QONNX model: its first output
    more_outputs: dict[str, NDArray] = field(default_factory=dict)  # its others, by name
    notes: tuple[str, ...] = ()
    integers: dict[str, NDArray] = field(default_factory=dict)  # at the hardware's ports, by name
    llr: NDArray | None = None  # [symbols, channels, bits]: ln P(0) / P(1), with model.llr_bits

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self.outputs if self.symbols is None else self.symbols, dtype, copy=copy)

    @property
    def arrays(self) -> dict[str, NDArray]:
        """The arrays by their names in the output file."""
        own = {"symbols": self.symbols, "soft": self.soft, "llr": self.llr, "outputs": self.outputs}
        more = {f"outputs_{n}": each for n, each in enumerate(self.more_outputs.values(), 1)}
        return {name: each for name, each in own.items() if each is not None} | more | self.integers


def apply(
    folder: StrPath,
    data: StrPaths | Arrays,
    out: StrPath | None = None,
    *,
    tx: StrPaths | NDArray | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    integers: bool = False,
    force: bool = False,
) -> Applied:
    """Equalize new data with the receiver and the bit-accurate reference of a run.

    Args:
        folder: A run directory that has a current `model.onnx`. It is only read.
        data: A capture file or a list of one per rail, a `Capture`, `(rx, tx)` or `rx`. For an
            imported QONNX model, an array or a .npy file with one input per row.
        out: A .npz or .mat file to save the result to.
        tx: The transmitted data, as files or an array. A raw record needs it for its alignment.
        rx_key: The variable or column of the received samples. The default is the run's.
        tx_key: The variable or column of the transmitted data. The default is the run's.
        integers: Also return the integers at the hardware's ports, as test vectors.
        force: Overwrite an `out` file that hwnleq did not write.

    Returns:
        The decided symbols, soft outputs and LLRs, or the outputs of an imported model.

    Example:
        >>> capture = hwnleq.simulate("thz-reference", settings={"seed": 7})
        >>> hwnleq.apply("runs/first", capture.rx).symbols.shape == capture.tx.shape
        True
    """
    run = load_run(folder)
    require_hardware(run.recipe)
    model_stage = next(
        (stage for stage in run.list_current_stages() if MODEL in stage.outputs), None
    )
    if model_stage is None:
        raise InputError(
            f"{run.path / MODEL} is missing or out of date. "
            f"First run `hwnleq run {run.path / RECIPE} --out {run.path} --until export`."
        )
    path = None if out is None else _resolve_output(run, out, data, tx, force=force)
    if run.recipe.kind != "qonnx":
        capture = load_input_capture(run, data, tx, rx_key, tx_key)
        record = equalize_record(run, capture, require_lock=not integers)
        rows, applied = record.inputs, _convert_outputs(run, record.outputs, record.notes)
    elif tx is not None or rx_key or tx_key:
        raise InputError(
            "An imported QONNX model has no capture. Omit `tx`, `rx_key` and `tx_key`."
        )
    else:
        rows = _load_input_rows(_expand_paths(data)) if loader.is_paths(data) else np.asarray(data)
        applied = _run_inference(run, rows)
    if integers:
        applied = replace(applied, integers=compute_port_codes(run, rows))
    if MODEL in run.list_changed_files(model_stage):
        note = f"{MODEL} was changed by hand, and is used as edited."
        applied = replace(applied, notes=(*applied.notes, note))
    if path:
        with write_output(path, force=force) as scratch, scratch.open("wb") as file:
            if path.suffix.lower() == ".mat":
                from scipy.io import savemat

                savemat(file, applied.arrays)
            else:
                np.savez(file, allow_pickle=False, **applied.arrays)
    return applied


def _expand_paths(value: object) -> tuple[str, ...]:
    """The paths in `value` with ~ expanded, and none if it holds arrays."""
    paths = loader.list_source_paths(value) if loader.is_paths(value) else ()
    return tuple(str(loader.expand_path(path)) for path in paths)


def _resolve_output(run: Run, out: StrPath, *inputs: Any, force: bool) -> Path:
    path = resolve_output_path(out, ".npz", ".mat", force=True)  # the specific refusal is first
    protected: list[StrPath] = [
        *chain(*map(_expand_paths, inputs)),
        *loader.get_source_files(run.recipe).values(),
        run.path / "steps",
    ]
    if any(path.resolve().is_relative_to(loader.expand_path(each).resolve()) for each in protected):
        raise InputError(f"Writing {path} would overwrite an input or the run. Use another `out`.")
    check_replaceable(path, force=force)
    return path


def load_input_capture(
    run: Run, data: Any, tx: Any, rx_key: str | None, tx_key: str | None
) -> Capture:
    stored = run.recipe.capture or CaptureSettings()
    paths, tx_paths = _expand_paths(data), _expand_paths(tx) or None
    mapping = stored.model_dump(include={"numbering", "bits_per_symbol"})
    given = CaptureSettings(tx=tx_paths, rx_key=rx_key, tx_key=tx_key, **mapping)
    capture = _read_with_run_keys(paths, given, stored) if paths else convert_arrays(data, given)
    return capture if tx is None or tx_paths else convert_arrays(replace(capture, tx=tx), given)


def _read_with_run_keys(
    paths: tuple[str, ...], given: CaptureSettings, stored: CaptureSettings
) -> Capture:
    """Try the run's stored keys first, for a file with the layout of the run's capture."""
    for names in (("rx_key", "tx_key"), ("rx_key",)):
        keys = {name: getattr(given, name) or getattr(stored, name) for name in names}
        if (settings := given.model_copy(update=keys)) != given:
            with suppress(InputError):
                return read_capture(paths, settings, need_tx=False)
    return read_capture(paths, given, need_tx=False)


def _convert_outputs(run: Run, outputs: dict[str, NDArray], notes: list[str]) -> Applied:
    receiver = load_received(run).receiver
    soft, constellation = outputs.get("soft"), receiver.constellation
    if constellation is None:
        waveform = receiver.to_waveform(outputs["soft"])
        return Applied(waveform, notes=tuple(notes))
    symbols = constellation.to_tx(outputs["decisions"])
    soft = None if soft is None else constellation.to_tx_scale(soft)
    llr = outputs["llr"].reshape(*symbols.shape, -1) if "llr" in outputs else None
    return Applied(symbols, soft, notes=tuple(notes), llr=llr)


def _load_input_rows(paths: tuple[str, ...]) -> NDArray:
    path = Path(paths[0])
    with ExitStack() as stack:
        if len(paths) == 1 and path.suffix.lower() in (".npy", ".npz"):
            source = open_source(path, stack)
            if len(source.variables) == 1:
                return source.load_variable(*source.variables)
    raise InputError(
        f"Cannot use {', '.join(paths)}. Give one .npy file of numbers, with one input per row."
    )


def _run_inference(run: Run, rows: NDArray) -> Applied:
    (_, first), *more = load_model(run).predict(rows).items()
    return Applied(outputs=first, more_outputs=dict(more))
