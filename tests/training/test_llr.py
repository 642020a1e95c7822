"""LLR outputs against the exact posterior of known channels, and through the back ends."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.special import expit, logsumexp

import hwnleq
from hwnleq.backends.hls.backend import HlsBackend
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.verification import check_qonnx, check_stored
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import measure_quality
from hwnleq.signals.signature import SignalFormat
from hwnleq.targets.target import Target
from hwnleq.training import checkpoint
from hwnleq.training.calibration import calibrate_quantizers
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Classifier
from hwnleq.training.export import export_model
from hwnleq.training.layers.lookup import look_up_codes
from hwnleq.training.layers.marginalization import MarginalizationTree
from hwnleq.training.llr_calibration import calibrate_llrs
from hwnleq.training.models.mlp import MlpSettings
from hwnleq.training.passthrough import Passthrough
from tests.pipeline import tiny
from tests.rtl.designs import generate_design, require_program

ODD = np.arange(-5, 6, 2)
CROSS = np.array([complex(i, q) for i in ODD for q in ODD if abs(i * q) < 25])


def shape_constellation(constellation):
    weights = np.exp(-2.5 * np.abs(constellation.complex_points) ** 2)
    return replace(constellation, priors=weights / weights.sum())


# Each has a constellation, and the noise's standard deviation over the minimum distance: a scalar,
# one per channel, or one per point and channel.
CHANNELS = {
    "qpsk": (Constellation(2, 2), 0.5),
    "64qam with unequal channels": (Constellation(8, 2), [0.2, 0.3]),
    "1024qam": (Constellation(32, 2), 0.25),
    "shaped 64qam": (shape_constellation(Constellation(8, 2)), 0.35),
    "16qam with Q bits first": (
        Constellation(4, 2, labels=Constellation(4, 2).point_labels.reshape(4, 4).T.ravel()),
        0.25,
    ),
    "16qam with mixed rails": (
        Constellation(4, 2, labels=np.random.default_rng(0).permutation(16)),
        0.25,
    ),
    "pam4 with level-dependent noise": (Constellation(4, 1), [[0.12], [0.17], [0.24], [0.32]]),
    "pam6": (Constellation.from_points(ODD, np.array([0, 1, 3, 7, 5, 4])), 0.25),
    "8psk": (Constellation.from_points(np.exp(0.25j * np.pi * np.arange(8))), 0.2),
    "shaped 32qam": (shape_constellation(Constellation.from_points(CROSS)), 0.4),
}


def simulate_channel(name, count, seed):
    """Returns a dataset, and the exact log posteriors [symbols, channels, points]."""
    constellation, noise = CHANNELS[name]
    random, points = np.random.default_rng(seed), constellation.grid_points
    sigmas = np.broadcast_to(noise, (len(points), 2)).T * constellation.min_distance
    labels = random.choice(len(points), (count, 2), p=constellation.probabilities)
    sent = points[labels]
    received = sent + sigmas[[0, 1], labels, None] * random.normal(size=sent.shape)
    received = received.astype(np.float32)
    distances = sum(np.square(received[:, :, k, None] - points[:, k]) for k in range(sent.shape[2]))
    offsets = np.log(constellation.probabilities) - constellation.rails * np.log(sigmas)
    arrays = (received.reshape(count, -1), np.arange(count), sent.reshape(count, -1), labels)
    logits = offsets.astype(np.float32) - distances / (2 * sigmas**2).astype(np.float32)
    return SymbolDataset(*map(torch.as_tensor, arrays)), logits


def compute_exact_llrs(constellation, logits):
    weights = np.exp(logits - logits.max(axis=2, keepdims=True))
    ones = constellation.label_bits.astype(np.float32)
    return np.log(weights @ (1 - ones) + 1e-30) - np.log(weights @ ones + 1e-30)


def compute_missing_bits(llrs, bits):
    """H(X) - GMI, from LLRs and sent bits, both [symbols, channels, bits]."""
    return np.log2(1 + np.exp((2 * bits - 1) * llrs.astype(float))).sum(axis=2).mean()


@cache
def calibrate_passthrough(name, llr_bits=6):
    constellation = CHANNELS[name][0]
    settings = MlpSettings(llr_bits=llr_bits, input_bits=12)
    model = Passthrough(settings, SignalFormat(2, constellation.rails, constellation, 0.01))
    train = simulate_channel(name, 4000 if constellation.size > 64 else 16000, seed=1)[0]
    calibrate_llrs(model, train)
    calibrate_quantizers(model, train)
    return model, settings


@pytest.mark.parametrize("name", CHANNELS)
def test_six_bit_llrs_are_within_a_hundredth_bit_of_the_exact_posterior(name):
    constellation = CHANNELS[name][0]
    test, logits = simulate_channel(name, 4000 if constellation.size > 64 else 16000, seed=2)
    bits = constellation.label_bits[test.labels]
    with torch.no_grad():
        llrs = calibrate_passthrough(name)[0](test.received)[2].numpy()
    missing = compute_missing_bits(llrs.reshape(bits.shape), bits)
    assert missing - compute_missing_bits(compute_exact_llrs(constellation, logits), bits) < 0.01
    # Calibration: the LLRs predict their own error rate.
    errors = ((llrs.reshape(bits.shape) < 0) != bits).mean()
    assert expit(-np.abs(llrs)).mean() == pytest.approx(errors, rel=0.1)
    codes = llrs / np.diff(np.unique(llrs)).min()
    assert (codes == codes.round()).all() and np.abs(codes).max() <= 31
    quality = measure_quality(
        constellation, test.target.numpy(), soft=test.received.numpy(), llr=llrs
    )
    assert (1 - quality.ngmi) * bits.shape[2] == pytest.approx(missing, abs=1e-5)


def test_gmi_takes_llrs_as_they_are():
    test, logits = simulate_channel("qpsk", 4000, seed=2)
    constellation, arrays = CHANNELS["qpsk"][0], {"soft": test.received.numpy()}
    exact = compute_exact_llrs(constellation, logits)
    calibrated, overconfident, inverted = (
        measure_quality(constellation, test.target.numpy(), llr=exact * factor, **arrays).gmi_bits
        for factor in (1, 3, -1)
    )
    assert calibrated == pytest.approx(2 * 0.4859, abs=0.03)  # BPSK's capacity at an SNR of 0 dB
    assert overconfident < calibrated - 0.3 and inverted == 0


def test_llrs_show_no_false_gain_on_a_short_noiseless_record():
    constellation, sent = Constellation(32, 2), np.random.default_rng(0).integers(0, 1024, 300)
    points, llrs = constellation.grid_points[sent], 30.0 - 60 * constellation.label_bits[sent]
    for llr in (None, llrs):
        quality = measure_quality(constellation, points, soft=points, llr=llr)
        assert quality.gmi_bits == pytest.approx(10)


def test_held_out_symbols_correct_an_overconfident_classifier():
    """On the training symbols the scores are three times as reliable as on any others."""

    class Scores(Classifier):
        def compute_estimate(self, symbols):
            return symbols

    def simulate_scores(seed, noise):
        random = np.random.default_rng(seed)
        labels = random.integers(0, 2, (8000, 1))
        values = 1 - 2 * labels + noise * random.normal(size=labels.shape)
        scores = np.hstack([values, -values]).astype(np.float32)
        return SymbolDataset(*map(torch.as_tensor, (scores, np.arange(8000), scores, labels)))

    model = Scores(MlpSettings(llr_bits=6), SignalFormat(1, 1, Constellation(2, 1)))
    model.set_timing(0, 0)
    calibrate_llrs(model, simulate_scores(0, 3**-0.5), simulate_scores(1, 1), quantize=True)
    llrs = model.llr_layer(torch.tensor([[0.5, -0.5], [-1, 1]]))
    assert llrs.flatten().tolist() == pytest.approx([1, -2], abs=0.26)  # 2 y / variance


@pytest.mark.parametrize("size", [2, 3, 6, 8, 23, 64])
def test_the_tree_marginalizes_every_bit(size):
    random, bit_count = np.random.default_rng(size), (size - 1).bit_length()
    labels, scores = random.permutation(2**bit_count)[:size], random.normal(size=(5, 2, size))
    tree = MarginalizationTree(labels.tolist(), bit_count)
    found = tree.compute_differences(torch.tensor(scores), torch.logaddexp)
    for column, shift in enumerate(reversed(range(bit_count))):
        zero, one = (logsumexp(scores[..., labels >> shift & 1 == k], axis=2) for k in (0, 1))
        np.testing.assert_allclose(found[..., column], zero - one)
    assert sum(len(left) for left, _ in tree.stages) < 2.5 * size


@pytest.mark.parametrize("seed", range(8))
def test_a_shortened_table_gives_the_same_values(seed):
    random = np.random.default_rng(seed)
    values = np.pad(random.integers(0, 9, seed + 1), random.integers(0, 20, 2), "edge")
    first, codes = int(random.integers(-30, 10)), np.arange(-80, 80)
    found = look_up_codes(torch.tensor(codes).float(), values, first)
    assert found.tolist() == values.take(codes - first, mode="clip").tolist()


@require_program("iverilog")
@pytest.mark.parametrize("name", ["shaped 64qam", "shaped 32qam"])
def test_the_exported_llrs_are_bit_exact(name, tmp_path):
    checkpoint.save_checkpoint(*calibrate_passthrough(name), tmp_path / checkpoint.WEIGHTS_FILE)
    inputs = np.random.default_rng(0).uniform(-2.5, 2.5, (300, 4)).astype(np.float32)
    outputs = export_model(tmp_path, tmp_path / "model.onnx", inputs)
    model = read_model(tmp_path / "model.onnx")
    assert check_stored(model, inputs, outputs).status == "pass"
    assert check_qonnx(model, inputs).status == "pass"
    assert not calibrate_passthrough(name)[0].llr_layer.is_max_log  # so this covers max*
    word = model.graph.outputs["llr"].format
    assert (word.bits, word.signed) == (6, True)
    target = Target(outputs=("llr",))
    generate_design(model.graph, target, tmp_path / "rtl", symbols=40)
    assert simulate_design(tmp_path / "rtl", "icarus").status == "pass"
    if name == "shaped 64qam":  # one table of at most 256 entries per bit, and no arithmetic
        graph = replace(model.graph, outputs={"llr": model.graph.outputs["llr"]})
        tables = [len(node.values) for node in graph.nodes if isinstance(node, ops.Table)]
        assert len(tables) == 12 and max(tables) <= 256
        assert not any(isinstance(node, ops.Matrix | ops.Maximum) for node in graph.nodes)
        HlsBackend().generate(graph, target, tmp_path / "hls", make_stress_inputs(graph, 200))
        assert HlsBackend().simulate(graph, tmp_path / "hls").status == "pass"


def test_apply_writes_the_llrs_whose_gmi_is_reported(tmp_path):
    rx, tx = tiny.create_link()
    settings = tiny.SETTINGS | {"model.llr_bits": 6}
    hwnleq.run((rx, tx), out=tmp_path / "run", settings=settings, until="export")
    rx, tx = tiny.create_link(seed=1)
    hwnleq.apply(tmp_path / "run", rx, tmp_path / "out.npz")
    llrs = np.load(tmp_path / "out.npz")["llr"]
    gray = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    bits = np.dstack([gray[((rail + 3) / 2).astype(int)] for rail in (tx.real, tx.imag)])
    assert llrs.shape == bits.shape
    quality = tiny.read_report(tmp_path / "run")["quality"]
    assert quality["fixed"]["gmi_bits"] == pytest.approx(
        4 - compute_missing_bits(llrs, bits), abs=0.01
    )
    assert quality["fixed"]["gmi_bits"] > quality["float"]["gmi_bits"] - 0.01


def test_llrs_are_refused_where_they_cannot_exist(tmp_path):
    with pytest.raises(hwnleq.InputError, match="is a waveform"):
        Passthrough(MlpSettings(llr_bits=6), SignalFormat(1, 2, None))
    for settings, message in [
        ({"model.llr_bits": 1}, "0 or at least 2"),
        ({"hardware.outputs": ["llr"]}, r"Set model\.llr_bits"),
    ]:
        with pytest.raises(hwnleq.InputError, match=message):
            hwnleq.run("thz-reference", out=tmp_path, settings=settings, until="receive")
