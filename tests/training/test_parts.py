"""The building blocks, against formulas written out in NumPy."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.layers.activations import QuantizedActivation
from hwnleq.training.layers.dense import DenseLayer, KernelBranch
from hwnleq.training.layers.fir import SymmetricFir
from hwnleq.training.layers.quantizer import FakeQuantizer, round_to_signed_digits
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.layers.triplet_sets import list_nearest_triplets, list_square_triplets
from hwnleq.training.layers.triplets import TripletFeatures
from hwnleq.training.layers.window import DelayLine, interleave_streams, select_columns
from hwnleq.training.pruning import mask_small_weights, remove_channels
from hwnleq.training.settings import MODELS

SETTINGS = MODELS["mlp"]()
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_stack(sizes, **options):
    net = LayerStack(sizes, FakeQuantizer("", 8), SETTINGS, **options).double()
    for values in net.parameters():
        torch.nn.init.normal_(values)
    return net


def as_complex(values):
    return values.detach().contiguous().numpy().view(np.complex128)


@pytest.mark.parametrize("indices", [list_square_triplets(5), list_nearest_triplets(6)])
def test_triplets_follow_the_papers_equation(indices):
    front = TripletFeatures(indices, SignalFormat.from_levels(2, 2, 8), bits=8)
    rails = torch.randn(front.memory + 3, 4, dtype=torch.float64)
    x, y = as_complex(rails).T
    actual = as_complex(front(rails))
    for row in range(3):
        t = row + front.memory - front.delay
        for channel, own in enumerate((x, y)):
            expected = [
                own[t + m] * (x[t + n] * x[t + m + n].conj() + y[t + n] * y[t + m + n].conj())
                for m, n in indices
            ]
            np.testing.assert_allclose(actual[row, channel], expected, atol=1e-12)


@given(
    delays=st.lists(st.integers(0, 6), min_size=1, max_size=4),
    streams=st.integers(1, 3),
    columns=st.lists(st.integers(0, 99), min_size=1, max_size=6),
)
def test_gathering_equals_selecting_from_the_whole_window(delays, streams, columns):
    window, signal = DelayLine(delays, memory=7), torch.randn(10 * streams, 3)
    columns = torch.tensor(columns) % (3 * len(delays))
    with interleave_streams([window], streams):
        selected = window.gather_columns(signal, columns)
    for stream in range(streams):
        alone = select_columns(window(signal[stream::streams]), columns)
        assert torch.equal(selected[stream::streams], alone)


@pytest.mark.parametrize("phases", [(1, 2), (2, 2), (2, 1)])
@pytest.mark.parametrize("taps", [3, 7, 9])
def test_a_symmetric_filter_is_a_convolution(phases, taps):
    fir = SymmetricFir("f", taps, phases, 1, FakeQuantizer("", 8), SETTINGS).double()
    half = torch.randn(taps // 2 + 1, dtype=torch.complex128)
    fir.set_taps(half)
    rails = torch.randn(30, 2 * phases[0], dtype=torch.float64)
    samples = np.zeros((30, 2), complex)
    samples[:, : phases[0]] = as_complex(rails)
    whole = np.convolve(samples.ravel(), np.r_[half.numpy()[:0:-1], half], "same").reshape(30, 2)
    expected = whole[fir.memory - fir.delay : 30 - fir.delay, : phases[1]]
    np.testing.assert_allclose(as_complex(fir(rails)), expected, atol=1e-12)


def test_a_complex_layer_multiplies_complex_numbers():
    layer = DenseLayer("c", 3, 2, FakeQuantizer("", 8), SETTINGS, complex_valued=True).double()
    rails = torch.randn(5, 6, dtype=torch.float64)
    expected = as_complex(rails) @ as_complex(layer.weight)[..., 0]
    np.testing.assert_allclose(as_complex(layer(rails)), expected)


def test_folding_and_balancing_keep_the_function():
    net, inputs = create_stack([6, 9, 5, 2], norm=True), torch.randn(40, 6, dtype=torch.float64)
    net.dense_layers[0].branches.append(KernelBranch([1, 4], 9).double())
    net(inputs)  # gives the batch norms statistics
    before = net.eval()(inputs)
    for layer in net.dense_layers:
        layer.fold_norm()
    net.equalize_ranges()
    assert not any(layer.get_norms() for layer in net.dense_layers)
    torch.testing.assert_close(net(inputs), before)


def test_a_branch_trains_as_a_kernel_before_a_batch_norm():
    branch, inputs = (
        KernelBranch([1, 4, 5], 9).double(),
        torch.randn(40, 6, dtype=torch.float64) + 2,
    )
    torch.nn.init.normal_(branch.norm.weight)
    plain, gradient = copy.deepcopy(branch), torch.randn(40, 9, dtype=torch.float64)
    taps, weights, offset = branch(inputs)
    actual, expected = taps @ weights + offset, plain.norm(inputs[:, plain.rows] @ plain.weight)
    for outputs in (actual, expected):
        (outputs * gradient).sum().backward()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(branch.weight.grad, plain.weight.grad)
    torch.testing.assert_close(branch.norm.running_mean, plain.norm.running_mean)
    torch.testing.assert_close(branch.norm.running_var, plain.norm.running_var)


def test_a_merged_projection_keeps_the_function():
    layer = DenseLayer("p", 6, 2, FakeQuantizer("", 8), SETTINGS, components=3)
    layer.basis = torch.randn(6, 3)
    inputs = torch.randn(5, 6)
    expected = (inputs @ layer.basis) @ layer.weight[..., 0]
    layer.merge_basis()
    torch.testing.assert_close(layer(inputs), expected)


def test_channel_pruning_takes_the_units_with_the_least_scale():
    net, inputs = (
        create_stack([6, 10, 2], norm=True).eval(),
        torch.randn(40, 6, dtype=torch.float64),
    )
    norm = net.dense_layers[0].norm
    norm.weight.data[[2, 3, 7]] = norm.bias.data[[2, 3, 7]] = 0
    before = net(inputs)
    remove_channels(*net.dense_layers, 0.3)
    assert net.dense_layers[0].weight.shape[1] == 7
    torch.testing.assert_close(net(inputs), before)


def test_threshold_pruning_is_relative_to_the_deviation():
    layer = create_stack([40, 30]).dense_layers[0]
    weights = layer.weight.detach().numpy().copy()
    mask_small_weights(layer, 0.8)
    expected = np.where(abs(weights) >= 0.8 * weights.std(), weights, 0)
    np.testing.assert_array_equal(layer.get_masked_weights().detach(), expected)


@given(st.floats(-127, 127), st.integers(1, 2))
def test_rounding_finds_the_nearest_sum_of_powers_of_two(code, digits):
    terms = [0, *(sign << shift for sign in (1, -1) for shift in range(8))]
    sums = {a + b * (digits == 2) for a in terms for b in terms} & set(range(-127, 128))
    rounded = float(round_to_signed_digits(torch.tensor(code).double(), digits, range(-127, 128)))
    assert rounded in sums
    assert abs(rounded - code) <= min(abs(each - code) for each in sums) + 1e-4


def test_the_table_holds_the_rounded_elu():
    activation = QuantizedActivation("elu", "a", bits=6).eval()
    activation.address_quantizer.set_frac_bits(3, CPU)
    activation.quantizer.set_frac_bits(5, CPU)
    sums = np.arange(-32, 32) / 8
    expected = np.round(32 * np.where(sums > 0, sums, 0.1 * np.expm1(sums))).clip(-32, 31)
    np.testing.assert_array_equal(32 * activation(torch.tensor(sums)), expected)
