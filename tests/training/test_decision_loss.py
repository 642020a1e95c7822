"""The chunked loss of a dense constellation against its definition."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from hwnleq.signals.constellation import Constellation
from hwnleq.signals.demapper import Demapper
from hwnleq.training.layers import decision
from hwnleq.training.layers.quantizer import FakeQuantizer


def test_the_loss_is_the_mean_cross_entropy_over_all_chunks(monkeypatch):
    monkeypatch.setattr(decision, "CHUNK_SCORES", 8 * 30)
    constellation = Constellation.from_points(np.exp(2j * np.pi * np.arange(8) / 8))
    layer = decision.DecisionLayer(Demapper(constellation, 0.05), FakeQuantizer("", 8))
    random = np.random.default_rng(0)
    labels = random.integers(8, size=100)
    soft = torch.tensor(constellation.grid_points[labels] + random.normal(0, 0.3, (100, 2)))
    scores = -np.square(soft.numpy()[:, None] - layer.weights.T).sum(axis=2) / (2 * 0.05)
    entropy = np.mean(logsumexp(scores, axis=1) - scores[np.arange(100), labels])
    loss = layer.compute_loss(soft, soft, torch.tensor(labels))
    expected = entropy * 0.05 / 2 / constellation.min_distance**2
    assert float(loss) == pytest.approx(expected, rel=1e-4)
