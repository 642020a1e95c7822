"""The papers' counts, from the built models."""

import pytest

from hwnleq.signals.signature import SignalFormat
from hwnleq.training import checkpoint
from hwnleq.training.layers.triplet_sets import list_nearest_triplets
from hwnleq.training.pruning import remove_channels
from hwnleq.training.settings import MODELS

DP_64QAM = SignalFormat.from_levels(channels=2, rails=2, levels=8)


def build_model(name, signal=DP_64QAM, **settings):
    return checkpoint.build_model(MODELS[name](**settings), signal)


def build_paper_model(name, signal=DP_64QAM, **settings):
    return build_model(name, signal, variant="paper", **settings)


@pytest.mark.parametrize(
    ("name", "multiplications", "weights"),
    [
        ("cnn", 82_620, 82_620),
        ("cnn-6x6", 123_392, 83_072),
        ("rfnn", 240_768, 240_768),
        ("cfnn", 153_216, 76_608),
        ("p-rfnn", 137_344, 137_344),
        ("p-cfnn", 82_560, 41_280),
    ],
)
def test_paper_variants_have_the_papers_sizes(name, multiplications, weights):
    model = build_paper_model(name)
    assert (model.count_multiplications(), model.count_weights()) == (multiplications, weights)


def test_the_pruned_cnn():
    model = build_paper_model("cnn")
    remove_channels(*model.network.dense_layers, MODELS["cnn"](variant="paper").prune_channels)
    assert model.count_multiplications() == 70_380


@pytest.mark.parametrize(("k", "triplets"), [(26, 453), (48, 945), (50, 1005), (80, 1753)])
def test_triplet_counts(k, triplets):
    assert len(list_nearest_triplets(k)) == triplets


@pytest.mark.parametrize(("inputs", "thousands"), [(371, 227), (611, 314), (1071, 479)])
def test_the_dnn_of_one_rail(inputs, thousands):
    both_rails = build_paper_model(
        "dnn", SignalFormat.from_levels(2, 2, 4), inputs=inputs
    ).count_multiplications()
    assert round(both_rails / 2 / 1000) == thousands


def test_the_bi_gru_costs_two_and_a_half_rfnns():
    assert round(build_model("bi-gru").count_multiplications() / 240_768, 1) == 2.5


def test_the_mlp_stays_small():
    assert build_model("mlp", SignalFormat.from_levels(2, 2, 4)).count_multiplications() <= 1500
