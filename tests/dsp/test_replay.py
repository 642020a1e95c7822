from dataclasses import replace

import numpy as np
import pytest

from hwnleq.dsp.receive import receive
from hwnleq.dsp.receiver_state import Received
from hwnleq.dsp.replay import replay
from hwnleq.errors import InputError
from hwnleq.signals.capture import Capture
from tests.dsp import generators

LASERS = {"offset": 0.015, "linewidth": 4e-6, "spread": 6, "sps": 4}


@pytest.fixture
def receive_and_reload(tmp_path):
    def store_run(capture):
        receive(capture).save(tmp_path / "received.npz")
        return Received.load(tmp_path / "received.npz")

    return store_run


def measure_error_rate(received, rails, tx, edge=100):
    """Return the fraction of rail decisions that differ from `tx`."""
    constellation, rows = received.constellation, min(len(rails), len(tx))
    sent = constellation.from_tx(tx[:rows])
    return np.mean(
        (constellation.slice_levels(rails[:rows]) != constellation.slice_levels(sent))[edge:-edge]
    )


def test_the_runs_own_record_gives_the_runs_symbols():
    capture = generators.simulate_symbols()
    result = receive(capture)
    rails, notes = replay(result, Capture(capture.rx))
    np.testing.assert_allclose(rails, result.symbols, atol=1e-5)
    assert not notes


@pytest.mark.parametrize("delay", [-7, 40, 3000])
def test_stored_delay_is_removed_without_sent_symbols(receive_and_reload, delay):
    def simulate_link(seed):
        capture = generators.simulate_symbols(seed)
        return replace(capture, rx=np.roll(0.05j * capture.rx[:, ::-1], delay, axis=0))

    received, new = receive_and_reload(simulate_link(0)), simulate_link(1)
    rails, _ = replay(received, Capture(new.rx))
    assert len(rails) == len(new.rx)
    assert measure_error_rate(received, rails, new.tx) < 1e-3


def test_idle_period_before_the_pattern_is_removed(receive_and_reload):
    capture = generators.simulate_symbols()
    idle = 0.1 * np.random.default_rng(1).normal(size=(5000, 2))
    capture = replace(capture, rx=np.vstack([idle, capture.rx]), symbol_rate=1e9, sample_rate=1e9)
    received = receive_and_reload(capture)
    assert measure_error_rate(received, replay(received, Capture(capture.rx))[0], capture.tx) < 1e-3


def test_a_record_that_starts_late_keeps_all_its_rows(receive_and_reload):
    capture = generators.simulate_symbols(symbols=20_000)
    received = receive_and_reload(replace(capture, rx=capture.rx[8000:]))
    rails, notes = replay(received, Capture(capture.rx[8000:]))
    assert measure_error_rate(received, rails, capture.tx[8000:]) < 1e-3
    assert "symbol 8,000" in notes[0]


@pytest.mark.parametrize("count", [1, 5, 300])
def test_a_short_input_gets_one_row_per_symbol(receive_and_reload, count):
    capture = generators.simulate_symbols(snr_db=30)
    received = receive_and_reload(capture)
    rails, _ = replay(received, Capture(capture.rx[:count], capture.tx[:count]))
    np.testing.assert_allclose(rails, received.constellation.from_tx(capture.tx[:count]), atol=0.1)


def test_gain_change_is_normalized_and_reported(receive_and_reload):
    received, new = (
        receive_and_reload(generators.simulate_symbols()),
        generators.simulate_symbols(1),
    )
    rails, notes = replay(received, Capture(2 * new.rx))
    assert measure_error_rate(received, rails, new.tx) < 1e-3
    assert "scaled" in notes[0]


def test_changed_record_is_retrained_on_sent_symbols(receive_and_reload):
    received, new = (
        receive_and_reload(generators.simulate_symbols()),
        generators.simulate_symbols(1),
    )
    rails, notes = replay(received, Capture(1j * np.roll(new.rx, 5, axis=0), new.tx))
    assert measure_error_rate(received, rails, new.tx) < 1e-3
    assert "trained anew" in notes[0]


def test_raw_pam4_is_retimed_to_the_runs_filter(receive_and_reload):
    received = receive_and_reload(generators.simulate_pam4_record(0, snr_db=24))
    new = generators.simulate_pam4_record(2, snr_db=24)  # a quarter of a symbol later
    rails, notes = replay(received, Capture(new.rx))
    assert measure_error_rate(received, rails, new.tx) < 1e-3
    assert "ambiguous" in notes[0]


@pytest.mark.parametrize("delay", [3.3, 5000.7])
def test_raw_record_is_retrained_on_sent_symbols(receive_and_reload, delay):
    received = receive_and_reload(generators.simulate_record(**LASERS))
    new = generators.simulate_record(1, **LASERS | {"offset": -0.2}, angle=1.2, delay=delay)
    rails, _ = replay(received, new)
    assert measure_error_rate(received, rails, new.tx) < 1e-3


def test_a_preamble_fixes_the_quadrant_of_the_rest(receive_and_reload):
    received, new = (
        receive_and_reload(generators.simulate_record(**LASERS)),
        generators.simulate_record(1, symbols=40_000, **LASERS),
    )
    rails, notes = replay(received, replace(new, tx=new.tx[:6000]))
    assert measure_error_rate(received, rails, new.tx) < 1e-3
    assert "followed blindly" in notes[1]


@pytest.mark.parametrize("conjugate", [False, True])
def test_blind_replay_is_correct_up_to_the_reported_ambiguities(receive_and_reload, conjugate):
    link = LASERS | {"levels": 8, "snr_db": 24, "conjugate": conjugate, "symbols": 30_000}
    received, new = (
        receive_and_reload(generators.simulate_record(**link)),
        generators.simulate_record(1, **link, angle=np.pi / 4),
    )
    rails, notes = replay(received, replace(new, tx=None))
    assert all(word in notes[0] for word in ("delay", "quadrant", "order of the channels"))
    for sent in new.tx.T:
        candidates = [
            np.roll(sent * 1j**q, k)[:, None].repeat(2, 1) for q in range(4) for k in range(-4, 5)
        ]
        pairs = [rails[:, [0, 1, 0, 1]], rails[:, [2, 3, 2, 3]]]
        assert (
            min(measure_error_rate(received, pair, tx) for pair in pairs for tx in candidates)
            < 3e-3
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: Capture(c.rx[:, :1]), "Pick the same channels"),
        (lambda c: Capture(c.rx, None, 1e9, 4e9), "Record at the run's rates"),
        (lambda c: Capture(c.rx, c.tx[:, :1]), "other channels than the run's"),
    ],
)
def test_incompatible_capture_raises_input_error(receive_and_reload, change, message):
    with pytest.raises(InputError, match=message):
        replay(
            receive_and_reload(generators.simulate_symbols()), change(generators.simulate_symbols())
        )
