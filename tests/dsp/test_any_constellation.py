"""The receiver and its baselines on constellations other than uniform square QAM."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from hwnleq.dsp.lock_detector import MAX_LOCKED_ERROR, LockDetector
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receive import receive
from hwnleq.dsp.replay import replay
from hwnleq.reporting.summaries import describe_link
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import from_rails
from tests.dsp.generators import simulate_record
from tests.point_sets import POINT_SETS, QAM16, add_noise, build_grid, decide_points, draw_symbols


def receive_white_noise(name, count=12_000):
    tx = draw_symbols(name, count)
    return receive(Capture(rx := add_noise(name, tx), tx)), rx, tx


@pytest.mark.parametrize("name", POINT_SETS)
def test_every_baseline_has_the_errors_of_the_optimal_decision(name):
    received, rx, tx = receive_white_noise(name)
    constellation, test = received.constellation, received.split.test
    sent, decided = (
        constellation.point_labels[constellation.decide_indices(constellation.from_tx(each[test]))]
        for each in (tx, decide_points(name, rx))
    )
    expected = int(np.bitwise_count(sent ^ decided).sum())
    assert describe_link(received).points == len(POINT_SETS[name][0])
    assert expected > 20
    for baseline, quality in received.baselines.items():
        sigmas = 2 if baseline == "dd-lms" else 1  # its taps add noise, as they do on square QAM
        assert quality.errors == pytest.approx(expected, abs=sigmas * expected**0.5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("8psk", 2 / 3 * norm.sf((2 * 10**1.3) ** 0.5 * np.sin(np.pi / 8))),
        ("pam6", 5 / 9 * norm.sf((3 * 10**1.8 / 35) ** 0.5)),
    ],
)
def test_ber_matches_the_closed_form(name, expected):
    quality = receive_white_noise(name, 100_000)[0].baselines["linear"]
    assert quality.ber == pytest.approx(expected, rel=3 / quality.errors**0.5)


def test_pilots_are_in_no_split():
    rng = np.random.default_rng(0)
    tx = rng.choice(QAM16, (12_000, 2))
    tx[7::32] = rng.choice(5**0.5 * build_grid(2), tx[7::32].shape)
    received = receive(simulate_record(tx=tx / 10**0.5, snr_db=25, offset=0.01))
    sent = from_rails(4 * received.target, 2)
    assert all(np.isin(sent[index], QAM16).all() for index in vars(received.split).values())
    assert (received.constellation.size, received.baselines["linear"].errors) == (16, 0)


@pytest.mark.parametrize(
    ("name", "snr_db", "is_conjugated"),
    [
        ("8psk", 16, False),
        ("checkerboard", 14, True),
        ("rotated", 23, True),
        ("shaped-256", 18, False),
    ],
)
def test_a_raw_record_is_recovered_with_and_without_sent_symbols(name, snr_db, is_conjugated):
    def simulate_link(seed):
        tx = draw_symbols(name, 16_000, 2, seed)
        link = {"offset": 0.01, "linewidth": 5e-6, "angle": 0.5 + seed, "conjugate": is_conjugated}
        return simulate_record(seed, tx=tx / tx.std(), snr_db=snr_db, **link)

    received = receive(simulate_link(0))
    assert received.baselines["linear"].snr_db == pytest.approx(snr_db, abs=0.3)
    capture = simulate_link(1)
    symbols = from_rails(replay(received, replace(capture, tx=None))[0], 2)[200:-200]
    # Delay, phase and channel order are ambiguous.
    delayed = np.hstack([np.roll(capture.tx, delay, 0)[200:-200] for delay in range(-4, 5)])
    coherence = np.abs(np.corrcoef(symbols.T, delayed.T)[:2, 2:]) ** 2
    assert sorted(coherence.argmax(axis=1) % 2) == [0, 1]
    best = coherence.max(axis=1)
    assert 10 * np.log10(best / (1 - best)) == pytest.approx([snr_db] * 2, abs=0.4)


def test_rotating_psk_fails_the_lock_test():
    tx = draw_symbols("8psk")
    received = receive(Capture(0.7 * tx + 0.3 * add_noise("8psk", tx), tx))
    rotating = from_rails(received.symbols, 2) * np.exp(0.1j * np.arange(12_000))[:, None]
    with pytest.raises(LockError):
        LockDetector.from_received(received).require_lock(
            rotating.astype(np.complex64).view(np.float32), slice(0, 12_000), MAX_LOCKED_ERROR
        )
