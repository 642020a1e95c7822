"""Small versions of every model, from symbols to the integer graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import Int8WeightPerTensorFixedPoint, Uint8ActPerTensorFixedPoint

from hwnleq.dsp.receive import receive
from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.verification import check_qonnx, check_stored
from hwnleq.ir.counts import count_multiplications
from hwnleq.signals.capture import Capture
from hwnleq.training.export import export_model
from hwnleq.training.settings import MODELS, TrainSettings
from hwnleq.training.stages import train_float, train_quantized

ONE_THREAD = TrainSettings(threads=1)
SHORT_TRAINING = {"epochs": 1, "quantized_epochs": 1, "tune_epochs": 1}
NET = {"k": 4, "hidden": [6, 5]}
TRIPLET_NETWORKS = ["cnn", "cnn-6x6", "rfnn", "cfnn", "p-rfnn", "p-cfnn"]
SMALL = {
    "cnn": {"map_size": 3, "channels": 12},
    "cnn-6x6": {"kernel_size": 2, "channels": [4, 8], "prune_channels": 0.25},
    "dnn": {"inputs": 9, "hidden": [8], "prune_rounds": 1, "prune_ratio": 0.8},
    "rfnn": NET | {"activation": "csigmoid"},
    "cfnn": NET | {"prune_channels": 0.2, "prune_rounds": 1},
    "p-rfnn": NET | {"components": 12, "activation": "crelu"},
    "p-cfnn": NET | {"components": 6, "activation": "ctanh", "prune_rounds": 1},
    "volterra": {"third_order_symbols": 1},
    "mlp": {"hidden": [6], "share_channels": True, "signed_digits": 2},
    "perturbation": {"map_size": 3, "prune_rounds": 1},
}


def train_model(received, name, directory, module=None, seed=0, **settings):
    arguments = (received, MODELS[name](**settings), ONE_THREAD, seed, directory)
    train_float(*arguments, module=module)
    return train_quantized(*arguments, directory, module=module)


def export_and_verify(received, directory, module=None):
    """The model as read back, once it has proved equal to Brevitas and to qonnx."""
    inputs = np.vstack([received.symbols[:250], 9 * received.symbols[:50]])
    outputs = export_model(directory, directory / "model.onnx", inputs, module=module)
    model = read_model(directory / "model.onnx")
    for check in (check_stored(model, inputs, outputs), check_qonnx(model, inputs)):
        assert (check.status, check.mismatches) == ("pass", 0), check.detail
        assert check.symbols > 250
    return model


def load_weights(directory):
    with np.load(directory / "weights.npz") as stored:
        return {name: values.tolist() for name, values in stored.items()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"variant": "paper"}) for name in [*TRIPLET_NETWORKS, "dnn"]),
        *((name, {"prune_hidden_layers": False}) for name in ("cnn", "cnn-6x6", "p-cfnn")),
        *((name, {}) for name in ("cnn", "dnn", "volterra", "mlp", "perturbation")),
    ],
    ids=str,
)
def test_every_model_exports_exactly(fiber, name, options, tmp_path):
    record = train_model(fiber, name, tmp_path, **SHORT_TRAINING | SMALL[name] | options)
    dense = count_multiplications(export_and_verify(fiber, tmp_path).graph).paper
    assert record.restructuring or dense == record.paper_multiplications


@pytest.mark.parametrize("name", ["cnn", "dnn", "rfnn", "volterra", "perturbation"])
def test_a_real_signal_exports_exactly(name, tmp_path):
    random = np.random.default_rng(0)
    sent = random.choice([-3.0, -1, 1, 3], (8000, 1))
    received = receive(Capture(np.tanh(sent / 4) + random.normal(0, 0.03, sent.shape), sent))
    train_model(received, name, tmp_path, **SHORT_TRAINING | SMALL[name])
    assert export_and_verify(received, tmp_path).graph.input.size == 1


@pytest.mark.parametrize("conjugated", [False, True])
def test_split_step_finds_the_fiber_of_either_sign(fiber, conjugated, tmp_path):
    if conjugated:
        sign = np.float32([1, -1, 1, -1])
        fiber = replace(fiber, symbols=fiber.symbols * sign, target=fiber.target * sign)
    record = train_model(fiber, "split-step", tmp_path, epochs=2, quantized_epochs=0)
    assert record.quality["float"].errors < fiber.baselines["linear"].errors / 10
    # beta2 x length x symbol rate squared = -21.67e-24 x 375 x 1e20 = -0.81
    actual = float(record.notes[0].split("dispersion of ")[1].split()[0])
    assert actual == pytest.approx(0.81 if conjugated else -0.81, rel=0.2)
    assert count_multiplications(export_and_verify(fiber, tmp_path).graph).total <= 280


def test_volterra_starts_at_the_least_squares_solution(fiber, tmp_path):
    record = train_float(fiber, MODELS["volterra"](), ONE_THREAD, 0, tmp_path)
    assert not record.epochs
    assert record.quality["float"].errors < fiber.baselines["linear"].errors / 2


def test_the_bi_gru_trains_in_floating_point_alone(fiber, tmp_path):
    settings = MODELS["bi-gru"](units=8, window_symbols=5, epochs=3)
    record = train_float(fiber, settings, ONE_THREAD, 0, tmp_path)
    assert list(record.quality) == ["float"]
    assert record.epochs[-1].validation_loss < record.epochs[0].validation_loss


def test_only_the_seed_and_the_training_symbols_decide_the_weights(fiber, tmp_path):
    target = fiber.target.copy()
    target[fiber.split.test] *= -1
    runs = {"first": (fiber, 0), "negated": (replace(fiber, target=target), 0), "seed": (fiber, 1)}
    settings = SHORT_TRAINING | SMALL["cnn"] | {"prune_hidden_layers": False}
    for name, (received, seed) in runs.items():
        train_model(received, "cnn", tmp_path / name, seed=seed, **settings)
    assert load_weights(tmp_path / "first") == load_weights(tmp_path / "negated")
    assert load_weights(tmp_path / "first") != load_weights(tmp_path / "seed")


def test_no_bit_width_affects_the_float_network(fiber, tmp_path):
    wide = MODELS["mlp"](epochs=1)
    narrow = MODELS["mlp"](epochs=1, weight_bits=3, bits={"input": 5}, signed_digits=1)
    assert wide.dump_float_settings() == narrow.dump_float_settings()
    one, other = (train_float(fiber, each, ONE_THREAD, 0, tmp_path) for each in (wide, narrow))
    assert one == other


def test_pruned_weights_stay_zero_in_hardware(fiber, tmp_path):
    record = train_model(fiber, "dnn", tmp_path, **SHORT_TRAINING | SMALL["dnn"])
    counts = count_multiplications(export_and_verify(fiber, tmp_path).graph)
    assert counts.nonzero <= record.rounds[-1].weights_left * counts.paper + 1 < 0.7 * counts.paper


def test_a_model_that_learns_the_pattern_is_rejected(fiber, tmp_path):
    random = np.random.default_rng(0)
    sent = fiber.target[:, :2]
    target = np.hstack([sent, np.roll(sent, 3, axis=0)])
    symbols = target + random.normal(0, 0.1, target.shape).astype(np.float32)
    copied = replace(fiber, symbols=symbols, target=target)
    with pytest.raises(InputError, match="learned the sent pattern"):
        train_float(copied, MODELS["volterra"](), ONE_THREAD, 0, tmp_path)


def create_module(inputs=12):
    torch.manual_seed(0)
    return torch.nn.Sequential(
        qnn.QuantLinear(inputs, 16, bias=False, weight_quant=Int8WeightPerTensorFixedPoint),
        qnn.QuantReLU(act_quant=Uint8ActPerTensorFixedPoint),
        qnn.QuantLinear(16, 4, bias=False, weight_quant=Int8WeightPerTensorFixedPoint),
    )


def test_a_users_module_is_trained_pruned_and_exported(fiber, tmp_path):
    module = create_module()
    before = module[0].weight.clone()
    record = train_model(
        fiber, "custom", tmp_path, module, window_symbols=3, prune_rounds=1, **SHORT_TRAINING
    )
    counts = count_multiplications(export_and_verify(fiber, tmp_path, module).graph)
    assert counts.paper == (12 * 16 + 16 * 4) // 2
    assert counts.nonzero <= record.rounds[-1].weights_left * counts.paper + 1 < 0.7 * counts.paper
    assert torch.equal(module[0].weight, before)


@pytest.mark.parametrize(
    ("name", "settings", "module", "message"),
    [
        ("custom", {}, create_module(), r"must turn \[batch, 44\] into \[batch, 4\]"),
        ("custom", {}, None, "only from Python"),
        ("mlp", {"hidden": [4096] * 8}, None, "the limit is 4,194,304"),
        ("mlp", {"bits": {"fc9_weights": 4}}, None, "Use one of: input, output, fc1_weights"),
    ],
)
def test_a_model_that_cannot_be_built_is_rejected(fiber, name, settings, module, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_model(fiber, name, tmp_path, module, **settings)
