import numpy as np
import pytest
from scipy.io import savemat

import hwnleq
from hwnleq.pipeline import reference_stages
from hwnleq.signals.constellation_detection import detect_constellation
from hwnleq.signals.metrics import measure_quality
from tests.ir.nets import Net
from tests.pipeline import tiny
from tests.pipeline.tiny import read_report, run_command


def test_new_symbols_are_decided_on_the_scale_of_tx_without_delay(exported_once, tmp_path):
    rx, tx = tiny.create_link(3000, seed=5)
    np.savez(tmp_path / "new.npz", rx=rx)
    run_command("apply", exported_once, tmp_path / "new.npz", "--out", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as written:
        symbols, soft = written["symbols"], written["soft"]
    assert symbols.shape == tx.shape and set(symbols.ravel()) == set(tx.ravel())
    assert np.mean(symbols != tx) < 0.01
    assert np.mean(abs(soft - tx) ** 2) < 0.25
    assert np.array_equal(hwnleq.apply(exported_once, rx), symbols)
    assert np.array_equal(hwnleq.apply(exported_once, rx[:, 0], tx=tx).symbols, symbols)


def test_the_capture_of_the_run_gives_the_errors_of_its_report(exported_once, capture):
    tx = tiny.create_link()[1]
    with np.load(exported_once / "steps/received.npz") as stored:
        test = stored["test"]
    grid = detect_constellation(tx).from_tx
    symbols = hwnleq.apply(exported_once, capture).symbols
    actual = measure_quality(detect_constellation(tx), grid(tx[test]), soft=grid(symbols[test]))
    assert 0 < actual.errors == read_report(exported_once)["quality"]["fixed"]["errors"]


def test_block_size_does_not_change_outputs(exported_once, monkeypatch):
    rx = tiny.create_link(500, seed=2)[0]
    whole = hwnleq.apply(exported_once, rx).soft
    monkeypatch.setattr(reference_stages, "BLOCK_SYMBOLS", 7)
    assert np.array_equal(hwnleq.apply(exported_once, rx).soft, whole)


def test_a_file_is_read_with_the_keys_of_the_run(tmp_path):
    for name, seed in (("first", 0), ("second", 1)):
        savemat(tmp_path / f"{name}.mat", dict(zip("ab", tiny.create_link(seed=seed), strict=True)))
    keys = {"rx_key": "a", "tx_key": "b", "settings": tiny.SETTINGS}
    hwnleq.run(tmp_path / "first.mat", tmp_path / "run", until="export", **keys)
    (tmp_path / "first.mat").unlink()
    symbols = hwnleq.apply(tmp_path / "run", tmp_path / "second.mat").symbols
    assert np.mean(symbols != tiny.create_link(seed=1)[1]) < 0.01


def test_an_imported_model_gives_the_outputs_of_qonnx(outside, tmp_path):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.util.cleanup import cleanup_model

    path = outside / "qonnx/qkeras_jettagging.onnx"
    hwnleq.run(path, tmp_path / "run", until="export")
    inputs = np.random.default_rng(0).integers(-2048, 2048, (5, 16)).astype(np.float32) / 1024
    np.save(tmp_path / "inputs.npy", inputs)
    hwnleq.apply(tmp_path / "run", tmp_path / "inputs.npy", tmp_path / "out.npz")
    model = cleanup_model(ModelWrapper(str(path)))
    expected = [execute_onnx(model, {"global_in": row[None]})["global_out"][0] for row in inputs]
    assert np.allclose(np.load(tmp_path / "out.npz")["outputs"], expected, atol=1e-6)  # a softmax


def test_inputs_that_saturate_the_assumed_format_are_refused(tmp_path):
    net = Net(1, 3)
    path = net.save(tmp_path, net.dense(net.input, 3, 2))
    hwnleq.run(path, tmp_path / "run", until="export")
    with pytest.raises(hwnleq.InputError, match=r"1 of 3 .*qonnx.input_format=fixed<16,8>"):
        hwnleq.apply(tmp_path / "run", np.array([[0, 1, 100.0]]), tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


def test_apply_rejects_invalid_input(exported, capture, tmp_path):
    rx = tiny.create_link(500)[0]
    for data, out, message in [
        (capture, capture, "overwrite"),
        (rx, exported / "steps/received.npz", "overwrite"),
        (rx, tmp_path / "out.csv", ".npz"),
        (np.hstack([rx, rx[::-1]]), None, "channel"),
        (rx * np.nan, None, "NaN"),
    ]:
        with pytest.raises(hwnleq.InputError, match=message):
            hwnleq.apply(exported, data, out)
    (exported / "model.onnx").unlink()
    with pytest.raises(hwnleq.InputError, match="--until export"):
        hwnleq.apply(exported, rx)


def test_a_simulated_file_runs_like_its_preset(tmp_path):
    settings = {"link.symbols": 8000, "seed": 3}
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    run_command("simulate", "thz-reference", "--out", tmp_path / "link.npz", *options)
    assert hwnleq.inspect(tmp_path / "link.npz").modulation == "16-QAM"
    from_file = hwnleq.run(tmp_path / "link.npz", tmp_path / "a", until="receive")
    from_preset = hwnleq.run("thz-reference", tmp_path / "b", until="receive", settings=settings)
    assert from_file.report.quality == from_preset.report.quality
