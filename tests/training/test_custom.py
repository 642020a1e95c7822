"""A user's module: its fingerprint, its conversion, its count and its refusal."""

import copy
import json

import pytest
import torch
from brevitas import nn as qnn
from brevitas.quant import Int8WeightPerTensorFixedPoint, Uint8ActPerTensorFixedPoint
from torch import nn
from torch.nn import functional

import hwnleq
from hwnleq.errors import InputError
from hwnleq.ir.counts import count_multiplications
from hwnleq.pipeline import custom_module
from hwnleq.pipeline.custom_module import count_exported_multiplications
from hwnleq.training.fingerprint import compute_fingerprint, compute_legacy_fingerprint
from hwnleq.training.settings import MODELS
from tests.pipeline import tiny
from tests.training.test_models import SHORT_TRAINING, export_and_verify, train_model

SETTINGS = MODELS["custom"](window_symbols=3)  # 12 inputs and 4 outputs, over 2 channels
FIXED_POINT = {"bias": False, "weight_quant": Int8WeightPerTensorFixedPoint}


class Network(nn.Module):
    """Layers, and a forward function that is not part of the class's source."""

    def __init__(self, function, **layers):
        super().__init__()
        self._function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, inputs):
        return self._function(self, inputs)


def create_quantized(function=None, sizes=(12, 4), weight_options=None, **activation_options):
    torch.manual_seed(0)
    return Network(
        function or (lambda net, x: net.last(net.act(net.first(x)))),
        first=qnn.QuantLinear(sizes[0], 6, **FIXED_POINT | (weight_options or {})),
        act=qnn.QuantReLU(**{"act_quant": Uint8ActPerTensorFixedPoint} | activation_options),
        last=qnn.QuantLinear(6, sizes[1], **FIXED_POINT),
    )


def test_every_change_of_forward_or_options_changes_the_fingerprint():
    def create_scaled(gain):
        return create_quantized(lambda net, x: net.last(net.act(net.first(x))) * gain)

    modules = [
        create_quantized(),
        create_scaled(0.5),
        create_scaled(0.25),
        create_scaled(torch.tensor(2.0)),
        create_scaled(torch.tensor(4.0)),
        create_quantized(lambda net, x: net.last(net.act(net.first(x))) - x[:, 4:8]),
        create_quantized(lambda net, x: x[:, 4:8] - net.last(net.act(net.first(x)))),
        create_quantized(lambda net, x: net.last(net.act(net.first(x))) - x[:, :4]),
        create_quantized(
            lambda net, x: net.last(net.act(net.first(functional.dropout(x, 0.5, net.training))))
        ),
        create_quantized(weight_options={"weight_narrow_range": False}),
        create_quantized(weight_options={"weight_bit_width": 4}),
        create_quantized(float_to_int_impl_type="floor"),
        create_quantized(high_percentile_q=99.0),
        create_quantized(collect_stats_steps=10),
    ]
    fingerprints = [compute_fingerprint(module, [6, 12]) for module in modules]
    assert [*map(fingerprints.index, fingerprints)] == [*range(len(modules))]


def test_an_equal_module_has_an_equal_fingerprint():
    module = create_quantized()
    random_state = torch.get_rng_state()
    expected = compute_fingerprint(module, [12])
    assert torch.equal(torch.get_rng_state(), random_state) and module.training
    module.eval()(torch.ones(2, 12))
    for equal in (module, copy.deepcopy(module), create_quantized()):
        assert compute_fingerprint(equal, [12]) == expected


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_run_resumes_only_for_the_same_forward(is_legacy, tmp_path, monkeypatch):
    def run_module(function=None):
        settings = {"model": {"window_symbols": 3, "epochs": 1, "quantized_epochs": 0}}
        module = create_quantized(function, sizes=(6, 2))
        hwnleq.run(tiny.create_link(), tmp_path, model=module, settings=settings, until="export")
        return (tmp_path / "steps/trained/weights.npz").stat().st_mtime_ns

    with monkeypatch.context() as patch:
        if is_legacy:
            patch.setattr(
                custom_module,
                "compute_fingerprint",
                lambda module, _: compute_legacy_fingerprint(module),
            )
        trained_at = run_module()
    assert run_module() == trained_at
    assert run_module(lambda net, x: net.last(net.act(net.first(-x)))) != trained_at
    training = json.loads((tmp_path / "report.json").read_text())["training"]
    assert training["paper_multiplications"] == 6 * 6 + 6 * 2


def forward_with_functions(net, inputs):
    hidden = torch.tanh(net.first(inputs.view(inputs.size(0), -1)))
    hidden = hidden + functional.leaky_relu(net.shared(net.shared(hidden).relu()), 0.2) * 0.3
    hidden = functional.dropout(hidden * inputs[:, :6], 0.1, net.training)
    return torch.cat([hidden, inputs[:, 4:6].square()], 1) @ net.matrix / 10


# Each with its multiplications for both channels.
PLAIN_MODULES = {
    "linear": (lambda: nn.Linear(12, 4), 12 * 4),
    "dense": (
        lambda: nn.Sequential(
            *(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.1)),
            *(nn.Linear(8, 6, bias=False), nn.ELU(), nn.BatchNorm1d(6), nn.Linear(6, 4)),
        ),
        12 * 8 + 8 * 6 + 6 * 4,  # the lone batch norm becomes thresholds
    ),
    "convolution": (
        lambda: nn.Sequential(
            *(nn.Unflatten(1, (1, 3, 4)), nn.Conv2d(1, 4, 2), nn.BatchNorm2d(4), nn.GELU()),
            *(nn.Flatten(2), nn.MaxPool1d(2, 1), nn.Conv1d(4, 4, 2, groups=2), nn.ReLU()),
            *(nn.AvgPool1d(2), nn.Flatten(), nn.Linear(8, 4)),
        ),
        6 * 4 * 4 + 4 * 4 * 4 + 8 * 4,
    ),
    "functions": (
        lambda: Network(
            forward_with_functions,
            first=nn.Linear(12, 6),
            shared=nn.Linear(6, 6),
            matrix=nn.Parameter(torch.randn(8, 4)),
        ),
        12 * 6 + 2 * 6 * 6 + 6 + 6 + 2 + 8 * 4 + 4,
    ),
}


@pytest.mark.parametrize("name", PLAIN_MODULES)
def test_a_plain_module_is_counted_and_exports_exactly(fiber, name, tmp_path):
    create_module, multiplications = PLAIN_MODULES[name]
    torch.manual_seed(0)
    module = create_module()
    state = copy.deepcopy(module.state_dict())
    assert count_exported_multiplications(module, fiber, SETTINGS) == multiplications // 2
    settings = SHORT_TRAINING | {"window_symbols": 3, "prune_rounds": 1, "weight_bits": 6}
    record = train_model(fiber, "custom", tmp_path, module, **settings)
    counts = count_multiplications(export_and_verify(fiber, tmp_path, module).graph)
    assert counts.nonzero < counts.paper == multiplications // 2
    assert {bits for label, bits in record.bits.items() if label.endswith("_weights")} == {6}
    *_, last_float, quantized = (epoch.validation_loss for epoch in record.epochs)
    assert quantized < 1.3 * last_float
    assert all(torch.equal(values, state[key]) for key, values in module.state_dict().items())


def test_a_zero_initialized_layer_is_counted(fiber):
    module = create_quantized()
    nn.init.zeros_(module.last.weight)
    assert count_exported_multiplications(module, fiber, SETTINGS) == (12 * 6 + 6 * 4) // 2


def test_a_module_without_prunable_layers_runs(tmp_path):
    weight = nn.Parameter(torch.zeros(2, 6))
    module = Network(lambda net, x: functional.linear(x, net.weight), weight=weight)
    settings = {"model": {"window_symbols": 3, "epochs": 2, "quantized_epochs": 1}}
    report = hwnleq.run(
        tiny.create_link(), tmp_path, model=module, settings=settings, until="export"
    ).report
    assert report.checks["brevitas"].status == "pass"
    assert report.multiplications.paper == report.training.parameters == 12


def create_recurrent(layer, head):
    return Network(
        lambda net, x: net.head(net.rnn(x.view(-1, 3, 4))[0][:, -1]), rnn=layer, head=head
    )


def create_nested(layer):
    head = qnn.QuantLinear(12, 4, input_quant=Uint8ActPerTensorFixedPoint, **FIXED_POINT)
    return Network(lambda net, x: net.body(x), body=nn.Sequential(layer, head))


@pytest.mark.parametrize(
    ("create_module", "message"),
    [
        (lambda: create_recurrent(nn.LSTM(4, 8), nn.Linear(8, 4)), r"'rnn' \(LSTM\)"),
        (lambda: create_recurrent(qnn.QuantLSTM(4, 8), nn.Linear(8, 4)), r"'rnn' \(QuantLSTM\)"),
        (lambda: nn.Sequential(nn.LayerNorm(12), nn.Linear(12, 4)), r"'0' \(LayerNorm\)"),
        (lambda: create_nested(nn.LayerNorm(12)), r"'body.0' \(LayerNorm\)"),
        (lambda: create_nested(nn.Linear(12, 12)), r"'body.0' \(Linear\)"),
        (lambda: create_nested(Network(lambda _, x: torch.fft.fft(x).real)), r"'body.0'.*fft"),
        (lambda: create_nested(Network(lambda _, x: x.missing)), r"'body.0' \(Network\)"),
        (lambda: Network(lambda _, x: x[:, :4].cumsum(1)), "cumsum"),
        (lambda: Network(lambda _, x: x[:, :4] if x.sum() else x[:, 4:8]), "cannot trace"),
    ],
)
def test_an_unsupported_layer_is_named_before_training(fiber, create_module, message, capfd):
    with pytest.raises(InputError, match=message):
        count_exported_multiplications(create_module(), fiber, SETTINGS)
    assert capfd.readouterr() == ("", "")
