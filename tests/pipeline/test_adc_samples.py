"""Hardware that takes ADC codes, and the integers of `apply`."""

import shutil

import numpy as np
import pytest
import torch
from scipy.io import loadmat
from scipy.signal import resample

import hwnleq
from hwnleq.dsp.adc_samples import attach_samples, fit_sample_filter
from hwnleq.dsp.receive import receive
from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir.interpreter import run_graph
from hwnleq.signals.capture import Capture
from hwnleq.training import checkpoint
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.settings import MODELS
from tests.pipeline import tiny
from tests.pipeline.tiny import create_pam4_link, create_skewed_link

SETTINGS = tiny.SETTINGS | {"model.input": "samples", "model.hidden": [8], "model.epochs": 6}


@pytest.fixture(scope="module")
def pam4_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pam4") / "run"
    return hwnleq.run(create_pam4_link(), directory, until="export", settings=SETTINGS)


def test_the_hardware_holds_the_whole_receiver(pam4_run):
    report = pam4_run.report
    assert report.link.receiver_multiplications == 0 < report.multiplications.front_end
    assert report.checks["brevitas"].status == report.checks["qonnx"].status == "pass"
    assert report.quality["fixed"].ber < report.quality["linear"].ber / 2
    port = read_model(pam4_run.folder / "model.onnx").graph.input
    assert (port.name, port.size, str(port.word)) == ("samples", 2, "ufixed<8,8>")


def test_no_8_bit_code_is_rounded_or_clipped_before_the_filter(pam4_run):
    model, _ = checkpoint.load_checkpoint(pam4_run.folder / "steps/quantized/weights.npz")
    scaled = (torch.arange(256.0)[:, None] - model.linear_filter.offset) * model.linear_filter.gain
    assert torch.equal(model.linear_filter.scaled(scaled), scaled)


def test_the_baseline_is_that_of_a_run_on_symbols(pam4_run, tmp_path):
    other = hwnleq.run(create_pam4_link(), tmp_path, until="receive", settings=tiny.SETTINGS)
    assert other.report.link.receiver_multiplications > 0
    assert other.report.quality["linear"] == pam4_run.report.quality["linear"]


def test_evaluate_scores_the_decisions_of_apply_on_a_whole_record(pam4_run):
    rx, tx = create_pam4_link(seed=1)
    (report,) = hwnleq.evaluate(pam4_run.folder, (rx[200:], tx))
    fixed = report.quality["fixed"]
    assert fixed.symbols > 0.9 * len(tx) and report.quality["dfe"].bits
    is_wrong = hwnleq.apply(pam4_run.folder, (rx, tx)).symbols[:, 0] != tx
    guard = (len(tx) - 100 - fixed.symbols) // 2
    assert 0 < fixed.errors == is_wrong[100 + guard : -guard].sum()


def test_training_changes_the_filter(pam4_run):
    model, _ = checkpoint.load_checkpoint(pam4_run.folder / "steps/trained/weights.npz")
    trained = model.linear_filter.taps.weight.detach().clone()
    model.linear_filter.fit_received(Received.load(pam4_run.folder / "steps/received.npz"))
    assert 1e-3 < (trained - model.linear_filter.taps.weight).norm() / trained.norm() < 0.5


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"custom", "trellis"}))
def test_every_model_starts_from_the_receiver_and_trains_its_filter(name, skewed):
    model = checkpoint.build_model(MODELS[name](input="samples"), skewed.signal_format)
    model.linear_filter.fit_received(skewed)
    train = SymbolDataset.from_received(skewed, skewed.split.train, "cpu")
    starts = train.index[100:108]
    symbols = train.gather_symbols(starts, model, 1)[model.memory - model.delay]
    assert symbols.detach().numpy() == pytest.approx(skewed.symbols[starts], abs=0.03)
    train.compute_batch_loss(model, torch.arange(100, 108)[None]).backward()
    assert model.linear_filter.taps.weight.grad.any()


@pytest.fixture(scope="module")
def skewed():
    rx, tx = create_skewed_link()
    received = attach_samples(receive(Capture(rx, tx)), rx, 129)
    assert received.receiver.skews.any()
    return received


def test_filter_symbols_limits_only_the_hardware():
    rx, tx = create_pam4_link()
    received = receive(Capture(rx, tx))
    limited = attach_samples(received, rx, 3)
    assert limited.receiver.sample_format.filter_symbols == 3 < len(limited.receiver.taps)
    assert len(fit_sample_filter(limited, [3]).taps) == 3
    assert "model.filter_symbols" in limited.notes[-1]


@pytest.mark.parametrize(
    ("gain", "offset", "bits", "signed"),
    [(1, -128, 8, True), (16, 0, 16, False), (256, -(2**15), 16, True), (1e-3, 0, 16, True)],
)
def test_the_port_holds_the_codes_of_the_capture(gain, offset, bits, signed):
    rx, tx = create_pam4_link()
    rx = gain * rx.astype(float)[:, None] + offset
    received = attach_samples(receive(Capture(rx, tx)), rx, 129)
    port, step = received.receiver.sample_format, received.receiver.code_step
    assert (port.bits, port.signed) == (bits, signed) and (step == 1) == (gain >= 1)
    assert np.abs(received.samples.ravel() * step - rx.ravel()).max() <= step / 2


def test_the_linear_fallback_keeps_the_filter(tmp_path):
    settings = SETTINGS | {"model.linear_fallback": True, "model.epochs": 1}
    settings |= {"model.bits.filter_weights": 2}  # does not apply to the fallback
    report = hwnleq.run(create_pam4_link(), tmp_path, until="export", settings=settings).report
    assert any("no network" in note for note in report.training.notes)
    assert report.quality["fixed"].ber == pytest.approx(report.quality["linear"].ber, rel=0.1)


def test_a_custom_module_takes_codes(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    settings = {"model.input": "samples", "model.window_symbols": 3, "model.epochs": 1}
    settings |= {"model.quantized_epochs": 1}
    run = hwnleq.run(create_pam4_link(), tmp_path, model=module, until="export", settings=settings)
    assert run.report.multiplications.paper == 16 and run.report.multiplications.front_end > 0
    assert run.report.checks["brevitas"].status == "pass"


def _add_clock_offset(rx):
    return resample(rx.astype(float), len(rx) + 4)


def _add_carrier(rx):
    return rx * np.exp(2e-3j * np.arange(len(rx)))[:, None]


def _add_fading(rx):
    return rx * (1 + 0.15 * np.sin(np.arange(len(rx)) / 700))[:, None]


@pytest.mark.parametrize(
    ("create_link", "impair", "reason"),
    [
        (create_pam4_link, lambda rx: resample(rx.astype(float), 2 * len(rx)), "4 samples per"),
        (create_pam4_link, _add_clock_offset, "sample clock is offset"),
        (create_pam4_link, lambda rx: np.delete(rx, [20000, 20001]), "slips"),
        (tiny.create_link, _add_carrier, "needs carrier recovery"),
        (tiny.create_link, _add_fading, "channel drifts"),
    ],
)
def test_other_links_are_refused_with_the_reason(create_link, impair, reason, tmp_path):
    rx, tx = create_link()
    with pytest.raises(InputError, match=reason):
        hwnleq.run((impair(rx), tx), tmp_path / "run", until="receive", settings=SETTINGS)


def test_apply_takes_raw_codes(pam4_run):
    rx, tx = create_pam4_link(seed=1)
    assert np.mean(hwnleq.apply(pam4_run.folder, rx).symbols[:, 0] != tx) < 0.02
    late = hwnleq.apply(pam4_run.folder, np.roll(rx, 40), tx=tx)
    assert np.mean(late.symbols[:, 0] != tx) < 0.02


@pytest.mark.parametrize("has_tx", [False, True])
def test_apply_finds_the_sampling_phase(has_tx, pam4_run):
    rx, tx = create_pam4_link(seed=1)
    expected = hwnleq.apply(pam4_run.folder, rx, integers=True)
    shifted = np.r_[rx[:1], rx]
    actual = hwnleq.apply(pam4_run.folder, shifted, tx=tx if has_tx else None, integers=True)
    assert not expected.notes and "first sample was dropped" in actual.notes[0]
    assert np.array_equal(actual.integers["input_codes"], expected.integers["input_codes"])


def test_the_edges_of_a_record_of_unsigned_codes_are_not_padded_at_full_scale(pam4_run):
    rx, _ = create_pam4_link(seed=1)
    whole = hwnleq.apply(pam4_run.folder, rx).soft[:, 0]
    parts = [hwnleq.apply(pam4_run.folder, rx[2 * k : 2 * k + 100]).soft[:, 0] for k in range(20)]
    for row in (0, 49):  # a missing neighbor adds an error, but no bias
        assert abs(np.mean([part[row] - whole[k + row] for k, part in enumerate(parts)])) < 0.25


def test_apply_writes_only_the_selected_outputs(pam4_run, tmp_path):
    directory = shutil.copytree(pam4_run.folder, tmp_path / "run")
    hwnleq.run(directory, directory, until="export", settings={"hardware.outputs": ["bits"]})
    applied = hwnleq.apply(directory, create_pam4_link(seed=1)[0], integers=True)
    assert applied.integers.keys() == {"input_codes", "output_codes_bits", "delay_symbols"}
    bits = applied.integers["output_codes_bits"][applied.integers["delay_symbols"] :]
    assert np.array_equal(np.array([-3, -1, 3, 1])[bits][32:], applied.symbols[32:])


def test_apply_refuses_codes_that_the_fixed_filter_cannot_equalize(pam4_run):
    rx, tx = create_pam4_link(seed=1)
    with pytest.raises(InputError, match="takes 0 to 255"):
        hwnleq.apply(pam4_run.folder, rx.astype(int) - 128)
    for sent in (None, tx):
        with pytest.raises(InputError, match="filter is fixed"):
            hwnleq.apply(pam4_run.folder, rx // 2, tx=sent)
    assert "invalid" in hwnleq.apply(pam4_run.folder, rx // 2, integers=True).notes[0]


def test_apply_writes_the_integers_of_the_ports(pam4_run, exported_once, tmp_path):
    for directory, rx in ((pam4_run.folder, create_pam4_link()[0]), (exported_once, None)):
        data = tiny.create_link()[0] if rx is None else rx
        applied = hwnleq.apply(directory, data, tmp_path / "vectors.mat", integers=True)
        stored = loadmat(tmp_path / "vectors.mat")
        codes, delay = stored["input_codes"], stored["delay_symbols"].item()
        assert rx is None or np.array_equal(codes[:-delay].ravel(), rx)
        graph = read_model(directory / "model.onnx").graph
        for name, expected in run_graph(graph, codes.astype(np.int64)).items():
            assert np.array_equal(stored[f"output_codes_{name}"], expected)
        decided = graph.signature.signal.constellation.to_tx(
            stored["output_codes_decisions"][delay:]
        )
        assert np.corrcoef(decided[32:, 0], applied.symbols[32:, 0])[0, 1].real > 1 - 1e-9


def test_a_search_keeps_the_input_of_its_recipe(tmp_path, monkeypatch):
    def stop_search(link, initial_settings, fixed, *_):
        assert Received.load(link.path / "steps/received.npz").samples is not None
        raise InputError(f"input={fixed['input']}")

    rx, tx = create_pam4_link()
    np.savez(tmp_path / "codes.npz", rx=rx, tx=tx)
    (tmp_path / "recipe.toml").write_text('source = "codes.npz"\n[model]\ninput = "samples"\n')
    monkeypatch.setattr("hwnleq.studies.search.api._create_proposer", stop_search)
    with pytest.raises(InputError, match="input=samples"):
        hwnleq.search(tmp_path / "recipe.toml", tmp_path / "search", trials=1, workers=1)
