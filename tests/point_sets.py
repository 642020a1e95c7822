"""Point sets on white noise, and their BER by brute force, that share no code with hwnleq."""

import numpy as np


def build_grid(level_count):
    levels = np.arange(1.0 - level_count, level_count, 2)
    return (levels[:, None] + 1j * levels).ravel()


QAM16, QAM36, QAM64, QAM256 = map(build_grid, (4, 6, 8, 16))
# name: points, the steepness of their Maxwell-Boltzmann prior, and an SNR with a BER above 1e-3
POINT_SETS = {
    "8psk": (np.exp(0.25j * np.pi * np.arange(8)), 0, 13),
    "star": (np.r_[build_grid(2), (1 + 3**0.5) * 1j ** np.arange(4)], 0, 12),
    "checkerboard": (QAM16[(QAM16.real + QAM16.imag) % 4 == 0], 0, 12),
    "cross": (QAM36[np.abs(QAM36) < 7], 0, 18),
    "pam6": (np.arange(-5.0, 6, 2), 0, 18),
    "rotated": (QAM64 * np.exp(0.2j), 0, 21),
    "geometric": (QAM64 * np.abs(QAM64) ** 0.15, 0, 21),
    "shaped-64": (QAM64, 0.1, 12),
    "shaped-256": (QAM256, 0.06, 17),
    "shaped-pam8": (np.arange(-7.0, 8, 2), 0.1, 11),
    "shaped-cross": (QAM36[np.abs(QAM36) < 7], 0.08, 13),
}


def compute_priors(name):
    points, steepness, _ = POINT_SETS[name]
    weights = np.exp(-steepness * np.abs(points) ** 2)
    return weights / weights.sum()


def draw_symbols(name, count=12_000, channel_count=1, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice(POINT_SETS[name][0], (count, channel_count), p=compute_priors(name))


def compute_rail_variance(name):
    points, _, snr_db = POINT_SETS[name]
    power = compute_priors(name) @ np.abs(points) ** 2
    return power / 10 ** (snr_db / 10) / (1 + np.iscomplexobj(points))


def add_noise(name, tx, seed=0):
    noise = np.random.default_rng([seed, 1]).normal(size=(*tx.shape, 2)) @ [1, 1j]
    return tx + compute_rail_variance(name) ** 0.5 * (noise if np.iscomplexobj(tx) else noise.real)


def decide_points(name, rx):
    """The maximum a posteriori decision, from the true priors and noise variance."""
    points = POINT_SETS[name][0]
    costs = np.abs(rx[..., None] - points) ** 2 / (2 * compute_rail_variance(name))
    return points[np.argmin(costs - np.log(compute_priors(name)), axis=-1)]
