"""The DFE and MLSE baselines, against closed forms and exhaustive search."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from hwnleq.dsp import detectors
from hwnleq.dsp.receive import receive
from hwnleq.dsp.shortening import ShorteningProblem
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.signals.capture import Capture
from tests.isi_channels import simulate_isi


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.sampled_from([(2, 1), (2, 3), (3, 2), (4, 1)]), st.integers(0, 2**16))
def test_viterbi_equals_exhaustive_search(shape, seed):
    (point_count, memory), rng = shape, np.random.default_rng(seed)
    means = rng.normal(size=(point_count,) * (memory + 1))  # the newest symbol first
    filtered, costs = rng.normal(size=5).astype(np.float32), rng.uniform(size=point_count)
    paths = np.array(list(product(range(point_count), repeat=memory + len(filtered))))
    runs = np.lib.stride_tricks.sliding_window_view(paths, memory + 1, axis=1)[..., ::-1]
    distances = (filtered - means[*np.moveaxis(runs, 2, 0)]) ** 2 + costs[paths[:, memory:]]
    expected = paths[distances.sum(axis=1).argmin(), memory:]
    assert detectors.detect_sequence(filtered, means.ravel(), costs).tolist() == expected.tolist()


def test_viterbi_is_error_free_across_chunks_without_noise():
    sent = np.random.default_rng(0).integers(2, size=70_000)
    filtered = np.convolve(sent, [1, 1])[: len(sent)].astype(np.float32)
    decided = detectors.detect_sequence(filtered, np.array([0, 1, 1, 2]), np.zeros(2))
    assert np.array_equal(decided, sent)


def test_one_tap_dfe_has_the_error_propagation_of_its_markov_chain():
    tap, sigma, rng = 0.9, 0.45, np.random.default_rng(0)
    sent = rng.choice([-1.0, 1.0], 400_000)
    filtered = np.convolve(sent, [1, tap])[:-1] + sigma * rng.normal(size=len(sent))
    soft = detectors.cancel_decisions(*(np.float32(x) for x in (filtered, [tap], [-1, 1])))
    after_correct = norm.sf(1 / sigma)
    after_error = norm.sf(np.array([1 + 2 * tap, 1 - 2 * tap]) / sigma).mean()
    expected = after_correct / (1 + after_correct - after_error)
    assert expected > 1.8 * after_correct  # the error rate with the sent symbols as feedback
    assert np.mean(np.sign(soft) != sent) == pytest.approx(expected, rel=0.05)


def test_shortening_reaches_the_snr_of_salz_formula():
    taps, snr_db = np.array([0.407, 0.815, 0.407]), 14
    capture, rows = simulate_isi(taps, snr_db), np.arange(100, 32_000)
    problem = ShorteningProblem(capture.rx, capture.tx[:, 0], rows[:20_000], rows[20_000:], 41, 8)
    spectrum = np.abs(np.fft.fft(taps / np.linalg.norm(taps), 512)) ** 2 * 10 ** (snr_db / 10)
    expected = np.exp(-np.log1p(spectrum).mean())
    solution = problem.solve_memory(2)
    assert solution.error_power == pytest.approx(expected, rel=0.04)
    assert solution.gain == pytest.approx(1 - expected, abs=0.01)


def test_duobinary_mlse_matches_viterbi_with_the_true_channel_and_forneys_bound():
    received = receive(capture := simulate_isi([1, 1], 10, symbols=2**17))
    linear, dfe, mlse = (received.baselines[name].ber for name in ("linear", "dfe", "mlse"))
    true_means = np.array([-2, 0, 0, 2]) / 2**0.5
    ideal = detectors.detect_sequence(np.float32(capture.rx[:, 0]), true_means, np.zeros(2))
    is_error = ideal != (capture.tx[:, 0] > 0)
    assert is_error.mean() == pytest.approx(4 * norm.sf(10**0.5), rel=0.2)
    assert mlse == pytest.approx(is_error[received.split.test].mean(), rel=0.15)
    assert 3 * mlse < dfe < linear / 2


@pytest.mark.parametrize("levels", [2, 4, 6])
def test_without_interference_both_baselines_match_the_slicer(levels):
    capture = simulate_isi([1], 10 * np.log10(1.7 * (levels**2 - 1)), levels=levels, channels=2)
    baselines = receive(capture).baselines
    assert baselines["linear"].errors > 200
    for name in ("dfe", "mlse"):
        assert baselines[name].errors == pytest.approx(baselines["linear"].errors, rel=0.1)


def test_test_symbols_do_not_reach_the_feedback():
    capture = simulate_isi([1, 0.95], 9)
    received = receive(capture)
    altered = capture.tx.copy()
    altered[received.split.test[::64]] *= -1
    errors = receive(Capture(capture.rx, altered)).baselines["dfe"].errors
    # Each flipped label is one error. As feedback it would also corrupt the next decision.
    extra = (errors - received.baselines["dfe"].errors) / len(received.split.test[::64])
    assert 0.8 < extra <= 1


def test_complex_symbols_have_neither_baseline():
    real = simulate_isi([1, 0.3], 15, channels=2, symbols=2**13)
    baselines = receive(Capture(real.rx @ [[1], [1j]], real.tx @ [[1], [1j]])).baselines
    assert not {"dfe", "mlse"} & baselines.keys()


@pytest.mark.parametrize(("symbol_rate", "length_km"), [(28e9, 100), (50e9, 80)])
def test_competing_peaks_of_a_dispersive_response_are_not_a_slip(symbol_rate, length_km):
    link = LinkSettings(
        symbols=2**14, symbol_rate=symbol_rate, length_km=length_km, cutoff_ratio=0.7, snr_db=25
    )
    assert not any("slip" in note for note in receive(simulate("imdd-100g", link)).notes)
