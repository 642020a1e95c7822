"""From a PAM4 capture of ADC codes to a retuned core, through the public interface."""

import json
import shutil

import numpy as np
import onnx
import pytest

import hwnleq
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir.equivalence import Check
from hwnleq.ir.interpreter import run_graph
from hwnleq.ir.loadable import compute_design_id, list_coefficients, load_reset_values
from hwnleq.pipeline import hardware_stages, runner
from hwnleq.targets.resources import ResourceRow, Usage
from hwnleq.toolchain.yosys_result import YosysResult
from tests.loadable.simulation import count_switch_mismatches, run_scenarios
from tests.manual import ROOT
from tests.pipeline import tiny
from tests.rtl.designs import require_program

SETTINGS = tiny.SETTINGS | {
    "model.input": "samples",
    "model.filter_symbols": 5,
    "capture.sample_rate": 2e9,
    "capture.symbol_rate": 1e9,
    "hardware.loadable": True,
    "hardware.lanes": 2,
    "hardware.outputs": ["soft", "bits"],
    "train.retune_epochs": 1,
}


def create_changed_link():
    """An echo and a lower gain, which the first filter does not equalize."""
    codes, tx = tiny.create_pam4_link(seed=1)
    wave = codes - 120.0
    return np.rint(125 + 0.8 * (wave + 0.3 * np.roll(wave, 2))).astype(np.uint8), tx


def write_designs(directory):
    """hls/ and rtl/, without the compilers and Yosys."""
    with runner.open_run(directory) as run:
        runner.rerun_stages(run, "hls", "rtl")
        return hardware_stages.load_hardware_graph(run)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("retune")
    base = hwnleq.run(tiny.create_pam4_link(), root / "base", until="export", settings=SETTINGS)
    write_designs(base.folder)
    retuned = hwnleq.retune(base.folder, create_changed_link(), root / "new", until="export")
    return base.folder, retuned.folder, write_designs(retuned.folder)


def test_a_retune_changes_only_the_coefficients(runs):
    base, retuned, graph = runs
    patterns = ("rtl/*.v", "rtl/*.h", "rtl/*.json", "hls/firmware/**/*")
    assert tiny.read_files(base, *patterns) == tiny.read_files(retuned, *patterns)
    for name in ("rtl/coefficients.bin", "hls/coefficients.bin"):
        assert (base / name).read_bytes() != (retuned / name).read_bytes()
    report = tiny.read_report(retuned)
    assert report["link"]["receiver_multiplications"] == 0
    assert report["checks"]["brevitas"]["status"] == report["checks"]["qonnx"]["status"] == "pass"
    codes, tx = create_changed_link()
    error_rates = []
    for each in (load_reset_values(graph), graph):
        bits = run_graph(each, codes.reshape(-1, 2).astype(int))["bits"][graph.delay_symbols :, 0]
        error_rates.append((np.array([-3, -1, 3, 1])[bits] != tx[: len(bits)]).mean())
    assert error_rates[0] > 0.1 and error_rates[1] < 0.01


def test_the_report_gives_the_price_against_constants(runs):
    plan = tiny.read_report(runs[0])["rtl"]
    run = runner.load_run(runs[0], {"hardware.loadable": False})
    graph, target = hardware_stages.load_hardware_graph(run), hardware_stages.load_target(run)
    constant = RtlBackend().estimate(graph, target)
    assert plan["loadable"]["with_constants"] == constant.predicted.model_dump()
    assert plan["loadable"]["coefficients"] == 5 * 2 + 1 + (3 * 3 + 3) + (3 + 1)
    price = plan["predicted"]["dsp"] - constant.predicted.dsp
    assert price > 0 and f"<td>{price:+,}</td>" in (runs[0] / "report.html").read_text()


@require_program("iverilog")
def test_the_driver_loads_a_retuned_set_in_mid_stream(runs, tmp_path, monkeypatch):
    base, retuned, graph = runs
    shutil.copytree(base / "rtl", tmp_path / "rtl")
    shutil.copy(retuned / "rtl/coefficients.bin", tmp_path / "set-1.bin")
    capture = create_changed_link()[0][:2000]
    old, new = (
        hwnleq.apply(run, capture, tmp_path / f"{run.name}.npz", integers=True).integers
        for run in (base, retuned)
    )
    np.save(tmp_path / "codes.npy", old["input_codes"])
    (tmp_path / "commands.txt").write_text("0 new.npz set-1.bin\n1 new.npz\n")
    assert run_scenarios(tmp_path, "switch.*=0.3|command", monkeypatch) == 2
    result = np.load(tmp_path / "result-0.3.npz")
    graphs = load_reset_values(graph), graph
    assert count_switch_mismatches(result, graphs, old["input_codes"]) == 0
    (first,) = result["switches"]
    settled = first + json.loads((base / "rtl/hwnleq_core.json").read_text())["transient_symbols"]
    for name in ("soft", "bits"):
        assert (result[name][:first] == old[f"output_codes_{name}"][:first]).all()
        assert (result[name][settled:] == new[f"output_codes_{name}"][settled:]).all()


def test_a_retuned_run_is_self_contained_and_passes_on_its_synthesis(runs, tmp_path, monkeypatch):
    moved = shutil.copytree(runs[1], tmp_path / "moved")
    before = tiny.read_files(moved, "model.onnx", "steps/quantized/*")
    hwnleq.run(moved, moved, until="export")
    assert tiny.read_files(moved, "model.onnx", "steps/quantized/*") == before
    row = ResourceRow(design="rtl", tool="yosys", stage="synthesis", **Usage(lut=7).model_dump())
    mappings = iter([YosysResult(row=row, layers={}, mode="")])  # a second call would fail
    monkeypatch.setattr("hwnleq.toolchain.yosys.map_design", lambda *_: next(mappings))
    monkeypatch.setattr(RtlBackend, "simulate", lambda *_: Check("pass", 1))
    hwnleq.synth(moved)
    again = hwnleq.retune(moved, tiny.create_pam4_link(seed=2), tmp_path / "again")
    assert again.report.mapping.row.lut == 7
    assert again.report.checks["rtl"].status == again.report.checks["csim"].status == "not run"
    original, latest = (
        list_coefficients(read_model(run / "model.onnx", loadable=True).graph)
        for run in (runs[0], again.folder)
    )
    assert [x.values.tolist() for x in original] == [x.reset_values.tolist() for x in latest]


@pytest.mark.parametrize(
    ("capture", "settings", "message"),
    [
        (create_changed_link, {"hardware.lanes": 4}, "hardware.lanes cannot be set"),
        (create_changed_link, {"model.weight_bits": 4}, "model.weight_bits is fixed"),
        (lambda: (create_changed_link()[0] * 2.0, create_changed_link()[1]), {}, "takes 0 to 255"),
    ],
)
def test_a_change_of_the_hardware_is_refused(runs, capture, settings, message, tmp_path):
    with pytest.raises(hwnleq.InputError, match=message):
        hwnleq.retune(runs[0], capture(), tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists()


def test_a_retune_discards_no_run(runs, tmp_path):
    base, retuned, _ = runs
    for out, message in ((retuned, "must lie outside"), (base, "discard the trained model")):
        with pytest.raises(hwnleq.InputError, match=message):
            hwnleq.retune(retuned, create_changed_link(), out)
    constant = shutil.copytree(base, tmp_path / "constant")
    recipe = constant / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("loadable = true", "loadable = false"))
    message = tiny.run_command("retune", constant, "imdd-100g", "--out", tmp_path / "x", status=2)
    assert "has constant coefficients" in message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"layout":[1,2,', '"layout":[1,0,', "violate its layout"),
        ('"reset_values":[', '"reset_values":[99999,', "expected 11 values"),
        ('"name":"', '"name":"*/', "does not match the QONNX model"),
        (None, None, "declares no loadable coefficients"),
    ],
)
def test_invalid_declarations_are_refused(runs, old, new, message, tmp_path):
    proto = onnx.load(runs[0] / "model.onnx")
    (entry,) = (each for each in proto.metadata_props if each.key == "hwnleq.coefficients")
    if old:
        entry.value = entry.value.replace(old, new)
    else:
        proto.metadata_props.remove(entry)
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(hwnleq.InputError, match=message):
        read_model(tmp_path / "model.onnx", loadable=True)


def test_the_manual_holds_the_generated_register_map(runs):
    generated = (runs[0] / "rtl/README.md").read_text()
    tables = generated[generated.index("| Offset | Register") : generated.index("| Offset | Coeff")]
    assert tables in (ROOT / "docs/loadable.md").read_text()


def test_a_trellis_keeps_its_tables_and_refits_its_filter(tmp_path):
    model = {"name": "trellis", "memory": 1, "passes": 2, "tail_symbols": 0, "epochs": 0}
    settings = {key: value for key, value in SETTINGS.items() if key not in tiny.SETTINGS}
    settings |= {"model": model | {"activation_bits": 6, "quantized_epochs": 0}}
    base = hwnleq.run(tiny.create_pam4_link(), tmp_path / "a", until="export", settings=settings)
    retuned = hwnleq.retune(base.folder, create_changed_link(), tmp_path / "b", until="export")
    graphs = [read_model(run.folder / "model.onnx", loadable=True).graph for run in (base, retuned)]
    assert compute_design_id(graphs[0]) == compute_design_id(graphs[1])
    assert retuned.report.quality["fixed"].ber < 0.01


def test_fit_to_part_limits_the_loadable_design(tmp_path):
    settings = tiny.SETTINGS | {"hardware.loadable": True, "model.hidden": [8]}
    settings |= {"model.fit_to_part": True, "model.fit_epochs": 2}
    settings |= {"model.fit_limits.dsp": 8, "model.fit_limits.lut": 1500}
    hwnleq.run(tiny.create_link(), tmp_path, until="export", settings=settings)
    run = runner.load_run(tmp_path)
    graph, target = hardware_stages.load_hardware_graph(run), hardware_stages.load_target(run)
    plan = RtlBackend().estimate(graph, target)
    assert plan.predicted.dsp <= 8 and plan.predicted.lut <= 1500
    assert 0 < plan.loadable.coefficients < 6 * 8 + 8 * 2
