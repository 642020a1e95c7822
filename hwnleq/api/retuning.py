"""`retune`: new coefficients for the loadable hardware of a run."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from hwnleq.config import loader
from hwnleq.config.loader import StrPath, StrPaths
from hwnleq.errors import InputError
from hwnleq.pipeline import retuning, runner
from hwnleq.pipeline.captures import store_run_arrays
from hwnleq.pipeline.run_directory import RunDirectory
from hwnleq.pipeline.runner import Overrides, Result, StepName
from hwnleq.signals.capture import Capture

if TYPE_CHECKING:
    from torch.nn import Module

FILE_KEYS = ("capture.tx", "capture.rx_key", "capture.tx_key")  # they do not apply to arrays


def retune(
    folder: StrPath,
    capture: StrPaths | Capture | tuple[ArrayLike, ArrayLike],
    out: StrPath,
    *,
    model: Module | None = None,
    until: StepName | None = None,
    simulate: bool = False,
    tx: StrPaths | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    settings: Overrides = None,
    force: bool = False,
) -> Result:
    """Train new coefficients for the loadable hardware of a run, within its frozen formats.

    Args:
        folder: A trained run with `hardware.loadable = true`. It is only read.
        capture: A capture file or a list of one per rail, a link preset, a `Capture`, or the arrays
            `(rx, tx)`.
        out: The new run directory. Its Verilog equals that of `folder`, and `rtl/coefficients.bin`
            holds the new coefficients.
        model: The PyTorch module that `folder` was trained from, if it has a custom model.
        until: The last step to run. By default all steps run.
        simulate: Also simulate the HLS project and the Verilog with the new coefficients. Their
            sources are those that `folder` has checked, and compiling them takes most of the time.
        tx: The file of transmitted data, or one per rail, if it is not in `capture`.
        rx_key: The variable or column of the received samples. The default is the run's.
        tx_key: The variable or column of the transmitted data. The default is the run's.
        settings: Changes to the recipe of `folder`, such as `link.power_dbm`. Settings that shape
            the hardware cannot change.
        force: Allow discarding hand edits in `out`, or a run there that is not a retune.

    Returns:
        The new run, with its quality on `capture`.

    Example:
        >>> loadable = {"hardware.loadable": True, "model.hidden": [8]}
        >>> run = hwnleq.run("thz-reference", "runs/base", settings=loadable, until="export")
        >>> hwnleq.retune("runs/base", "thz-reference", "runs/retuned", settings={"seed": 7},
        ...               until="export").report.checks["qonnx"].status
        'pass'
    """
    if tx is not None and not loader.is_paths(tx):
        raise InputError("`tx` must be a path. Give arrays as the capture: (rx, tx).")
    base = runner.load_run(folder)
    overrides = loader.merge_parameters(settings, tx=tx, rx_key=rx_key, tx_key=tx_key)
    retuning.require_retunable(base, overrides)
    directory = RunDirectory(loader.expand_path(out))
    if directory.path.resolve().is_relative_to(base.path.resolve()):
        raise InputError(f"`out` must lie outside {base.path}, which is only read.")
    with directory.acquire_lock(), ExitStack() as stack:
        if not loader.is_paths(capture):
            overrides = dict.fromkeys(FILE_KEYS) | overrides
            stored = loader.flatten_tables({"capture": base.recipe.to_tables()["capture"]})
            capture = stack.enter_context(store_run_arrays(capture, stored | overrides, directory))
        options = {"module": model, "force": force}
        return retuning.retune_run(base, capture, directory, overrides, until, simulate, **options)
