"""The steps that commands.py times, in groups. A step may use the files of earlier ones."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import hwnleq

SHORT_TRAINING = {"model.epochs": 2, "model.quantized_epochs": 1}
SMALL_MLP = SHORT_TRAINING | {"model.name": "mlp", "model.hidden": [6], "model.window_symbols": 3}


@dataclass(frozen=True)
class Step:
    name: str
    command: str  # and the API function
    arguments: tuple[Any, ...]
    options: dict[str, Any]  # a callable creates a value that only the API takes
    depends_on_size: bool = True


@dataclass(frozen=True)
class Group:
    list_steps: Callable[[int], Iterator[Step]]
    write_inputs: Callable[[int], None] = lambda symbol_count: None  # not timed
    symbol_count: int = 16_000  # of the small capture


def create_step(name: str, command: str, *arguments: Any, **options: Any) -> Step:
    return Step(name, command, arguments, options)


def create_fixed_step(name: str, command: str, *arguments: Any, **options: Any) -> Step:
    return replace(create_step(name, command, *arguments, **options), depends_on_size=False)


def create_run_step(name: str, settings: dict, until="export", out="run", source="link.npz"):
    return create_step(name, "run", source, out=out, until=until, settings=settings)


def create_simulation_step(name, preset, symbol_count, out="link.npz", **link) -> Step:
    settings = {f"link.{key}": value for key, value in (link | {"symbols": symbol_count}).items()}
    return create_step(name, "simulate", preset, out=out, settings=settings)


def write_captures(preset: str, symbol_count: int) -> None:
    """Write link.npz, and fresh.npz with other symbols."""
    for seed, name in enumerate(("link.npz", "fresh.npz")):
        settings = {"seed": seed, "link.symbols": symbol_count}
        hwnleq.simulate(preset, name, settings=settings)


def list_basic_steps(symbol_count: int) -> Iterator[Step]:
    yield create_simulation_step("simulate", "thz-reference", symbol_count)
    yield create_step("inspect", "inspect", "link.npz")
    for until in ("receive", "train", "export"):
        yield create_run_step(f"run: {until}", SMALL_MLP, until)
    yield create_step("apply", "apply", "run", "link.npz", out="out.npz")
    yield create_step("evaluate", "evaluate", "run", "fresh.npz")
    for command in ("hls", "csim", "synth"):
        yield create_fixed_step(command, command, "run")
    yield create_run_step("run: nothing changed", SMALL_MLP)
    yield create_step("report", "report", "run")
    yield create_step("compare", "compare", "run")
    yield create_fixed_step("doctor", "doctor")
    yield create_fixed_step("--help", "--help")


def write_fresh_capture(symbol_count: int, preset: str = "thz-reference") -> None:
    hwnleq.simulate(preset, "fresh.npz", settings={"seed": 1, "link.symbols": symbol_count})


def write_formats(symbol_count: int) -> None:
    import numpy as np
    import pandas as pd

    capture = hwnleq.simulate("thz-reference", settings={"link.symbols": symbol_count})
    rx = np.ascontiguousarray(capture.rx, np.complex64)
    np.savez("sent.npz", tx=capture.tx)
    rails = pd.DataFrame(rx.view(np.float32), columns=["rx_xi", "rx_xq", "rx_yi", "rx_yq"])
    for index, column in enumerate(rails):
        rails[column].to_csv(f"rail{index}.csv", index=False, header=False)
    rails.to_csv("unicode.txt", sep="\t", decimal=",", index=False, encoding="utf-16")
    rx.tofile("link.sigmf-data")
    header = {"core:datatype": "cf32_le", "core:num_channels": 2, "core:version": "1.2.0"}
    metadata = {"global": header, "captures": [{"core:sample_start": 0}], "annotations": []}
    Path("link.sigmf-meta").write_text(json.dumps(metadata))
    sent = np.c_[capture.tx[:, 0].real, capture.tx[:, 0].imag]
    levels = np.searchsorted(np.unique(sent), sent)
    bits = (levels ^ levels >> 1)[..., None] >> [1, 0] & 1
    np.savez("bits.npz", rx=rx[:, 0], tx_bits=bits.ravel())


def list_format_steps(symbol_count: int) -> Iterator[Step]:
    rails = [f"rail{index}.csv" for index in range(4)]
    yield create_step("inspect: one CSV file per rail", "inspect", rails, tx="sent.npz")
    yield create_step("inspect: UTF-16 text", "inspect", "unicode.txt", tx="sent.npz")
    yield create_step("inspect: SigMF", "inspect", "link.sigmf-meta", tx="sent.npz")
    yield create_step("inspect: sent bits", "inspect", "bits.npz")


def list_constellation_steps(symbol_count: int) -> Iterator[Step]:
    simulate = partial(create_simulation_step, preset="thz-reference", symbol_count=symbol_count)
    yield simulate("simulate: cross 512-QAM", constellation="512qam")
    yield create_run_step("run: cross 512-QAM", SMALL_MLP)
    yield create_step("apply: cross 512-QAM", "apply", "run", "link.npz", out="out.npz")
    shaping = {"constellation": "256qam", "entropy_bits": 6.5}
    yield simulate("simulate: shaped 256-QAM", out="shaped.npz", **shaping)
    yield create_run_step("run: shaped 256-QAM", SMALL_MLP, out="shaped", source="shaped.npz")


def list_llr_steps(symbol_count: int) -> Iterator[Step]:
    yield create_run_step("run: 6-bit LLRs", SMALL_MLP | {"model.llr_bits": 6})
    yield create_step("apply: LLRs", "apply", "run", "fresh.npz", out="out.npz")
    yield create_step("evaluate: GMI of the LLRs", "evaluate", "run", "fresh.npz")
    yield create_fixed_step("hls: LLR port", "hls", "run", settings={"hardware.outputs": ["llr"]})


def list_detection_steps(symbol_count: int) -> Iterator[Step]:
    trellis = {"name": "trellis", "input": "samples", "filter_symbols": 11, "passes": 4}
    settings = SHORT_TRAINING | {f"model.{key}": value for key, value in trellis.items()}
    yield create_simulation_step("simulate: imdd-100g", "imdd-100g", symbol_count)
    yield create_run_step("receive: ADC codes, DFE and MLSE", settings, "receive")
    yield create_run_step("run: trellis on ADC codes", settings)
    yield create_step("apply: integers", "apply", "run", "fresh.npz", out="out.mat", integers=True)
    yield create_step("evaluate: ADC codes", "evaluate", "run", "fresh.npz")


def list_loadable_steps(symbol_count: int) -> Iterator[Step]:
    settings = SMALL_MLP | {"hardware.loadable": True, "model.hidden": [2]}
    yield create_run_step("run: loadable", settings)
    yield create_step("retune", "retune", "run", "fresh.npz", out="retuned", until="export")
    yield create_fixed_step("synth: AXI4-Lite and IP package", "synth", "retuned")


def create_plain_module() -> Any:
    from torch import nn

    return nn.Sequential(nn.Linear(12, 6), nn.ReLU(), nn.Linear(6, 4))


def list_training_steps(symbol_count: int) -> Iterator[Step]:
    fit = {"model.fit_to_part": True, "model.fit_epochs": 3, "model.hidden": [16]}
    limits = {"model.fit_limits.dsp": 8, "model.fit_limits.lut": 4000}
    yield create_run_step("run: fit_to_part", SMALL_MLP | fit | limits)
    cnn = {"model.name": "cnn", "model.map_size": 5, "model.channels": 16, "model.tune_epochs": 1}
    yield create_run_step("run: cnn as a correction", SHORT_TRAINING | cnn, out="cnn")
    settings = SHORT_TRAINING | {"model.window_symbols": 3}
    options = {"model": create_plain_module, "out": "own", "until": "export", "settings": settings}
    yield create_step("run: plain torch.nn module", "run", "link.npz", **options)


def list_long_haul_steps(symbol_count: int) -> Iterator[Step]:
    settings = {"model.epochs": 1, "model.quantized_epochs": 1}
    yield create_simulation_step("simulate: fiber-1190km", "fiber-1190km", symbol_count)
    yield create_run_step("receive: back-propagation", settings, "receive")
    yield create_run_step("run: derived split-step", settings)


def write_raw_records(symbol_count: int) -> None:
    import numpy as np

    write_captures("thz-10g", symbol_count)
    with np.load("fresh.npz") as capture:
        np.savez("blind.npz", **{name: capture[name] for name in capture if name != "tx"})


def list_raw_record_steps(symbol_count: int) -> Iterator[Step]:
    yield create_run_step("run: raw record", SMALL_MLP)
    yield create_step("apply: blind", "apply", "run", "blind.npz", out="out.npz")
    yield create_step("evaluate: carrier recovery", "evaluate", "run", "fresh.npz")
    loading = {"capture.loading_snr_db": 20}
    yield create_step("evaluate: noise loading", "evaluate", "run", "fresh.npz", settings=loading)


def write_capture_directory(symbol_count: int) -> None:
    for snr_db in (16, 18, 20):
        settings = {"link.symbols": symbol_count, "link.snr_db": snr_db}
        hwnleq.simulate("thz-reference", f"lab/link_{snr_db}dB.npz", settings=settings)


def list_figure_steps(symbol_count: int) -> Iterator[Step]:
    sweep = partial(create_step, out="sweep", until="receive")
    yield sweep("sweep: 3 captures to figures", "sweep", "lab")
    yield sweep("sweep: another axis label", "sweep", "lab", x_label="SNR (dB)")
    yield sweep("sweep: nothing changed", "sweep", "lab", x_label="SNR (dB)")


write_reference_captures = partial(write_captures, "thz-reference")
GROUPS = {
    "basic": Group(list_basic_steps, write_fresh_capture, 100_000),
    "formats": Group(list_format_steps, write_formats, 100_000),
    "constellations": Group(list_constellation_steps),
    "llr": Group(list_llr_steps, write_reference_captures),
    "detection": Group(list_detection_steps, partial(write_fresh_capture, preset="imdd-100g")),
    "loadable": Group(list_loadable_steps, write_reference_captures),
    "training": Group(list_training_steps, write_reference_captures),
    "long-haul": Group(list_long_haul_steps),
    "raw": Group(list_raw_record_steps, write_raw_records),
    "figures": Group(list_figure_steps, write_capture_directory),
}
