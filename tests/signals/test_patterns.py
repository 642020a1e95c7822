from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.signals.constellation import Constellation, to_rails
from hwnleq.signals.constellation_detection import detect_constellation
from hwnleq.signals.patterns import describe_patterns, detect_prbs_order
from hwnleq.signals.split import split_symbols
from tests.io.capture_fixtures import generate_prbs_qam16, generate_qam

QAM16 = Constellation(4, 2)
GUARD = 100


def to_grid_rails(tx):
    return to_rails(tx) / 4


def assert_no_leakage(target, split):
    """No run of 28 levels around a symbol, inverted or not, on any rail, lies in two parts."""
    digits = 4 ** np.arange(28)
    runs = [
        sliding_window_view(QAM16.slice_levels(each), 28, axis=0) @ digits
        for each in (target, -target)
    ]
    names = np.minimum(*runs)
    for one, other in combinations(vars(split).values(), 2):
        assert not np.intersect1d(names[one - 14], names[other - 14]).size
        nearest = np.searchsorted(other, one - GUARD)
        assert (nearest == np.searchsorted(other, one + GUARD, "right")).all()


def test_random_symbols_are_split_in_time():
    target = to_grid_rails(generate_qam(20_000, 2)[1])
    split = split_symbols(target, GUARD)
    assert describe_patterns(QAM16, target) == []
    assert split.train[-1] < split.validation[0] < split.test[0]
    assert [round(len(part) / 20_000, 1) for part in vars(split).values()] == [0.6, 0.1, 0.3]
    assert_no_leakage(target, split)


@given(
    period=st.integers(5000, 15_000),
    offset=st.integers(0, 5000),
    symbols=st.integers(16_000, 30_000),
)
def test_repeats_stay_in_one_part(period, offset, symbols):
    target = to_grid_rails(np.resize(generate_qam(period)[1], (offset + symbols, 1))[offset:])
    split = split_symbols(target, GUARD)
    assert_no_leakage(target, split)
    assert len(split.test) > 0.1 * symbols


@pytest.mark.parametrize("delay", [150, 3000, 6000, 10_923, 16_384, 20_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_channel_that_is_a_delayed_copy(delay, sign):
    tx = generate_qam(32_768)[1]
    target = to_grid_rails(np.hstack([tx, sign * np.roll(tx, delay)]))
    assert "repeats" in describe_patterns(QAM16, target)[0]
    assert_no_leakage(target, split_symbols(target, GUARD))


def test_the_leakage_check_detects_a_plain_split_of_repeats():
    target = to_grid_rails(generate_qam(20_000)[1])
    with pytest.raises(AssertionError):
        assert_no_leakage(np.tile(target[:5000], (4, 1)), split_symbols(target, GUARD))


@pytest.mark.parametrize("channels", [1, 2])
def test_prbs15_is_noted_and_split_by_its_period(channels):
    target = to_grid_rails(generate_prbs_qam16(15, 70_000, channels))
    assert "PRBS of order 15" in describe_patterns(QAM16, target)[-1]
    assert_no_leakage(target, split_symbols(target, GUARD))


@pytest.mark.parametrize(
    "tx", [generate_prbs_qam16(7, 50_000), np.tile(generate_qam(1024)[1], (50, 1))]
)
def test_a_short_pattern_is_refused(tx):
    with pytest.raises(InputError, match=r"pattern repeats: only about [\d,]{2,5} of its"):
        split_symbols(to_grid_rails(tx), GUARD)


@pytest.mark.parametrize("symbols", [0, 50, 2000])
def test_too_few_symbols(symbols):
    with pytest.raises(InputError, match="Record at least 4,000"):
        split_symbols(to_grid_rails(generate_qam(2000)[1])[:symbols], GUARD)
    split_symbols(to_grid_rails(generate_qam(4000)[1]), GUARD)


def test_pilots_are_in_no_part():
    pilots = np.arange(20_000) % 32 == 0
    split = split_symbols(to_grid_rails(generate_qam(20_000)[1]), GUARD, pilots)
    assert not any(pilots[part].any() for part in vars(split).values())


@pytest.mark.parametrize("order", [7, 15, 20])
def test_the_order_of_a_prbs(order):
    assert detect_prbs_order(QAM16, -to_grid_rails(generate_prbs_qam16(order, 3000))) == order


def test_the_radio_over_fiber_prbs_is_only_noted(outside):
    tx = read_capture(outside / "captures/arof/10km_16QAM_28_3.mat").tx
    target = detect_constellation(tx).from_tx(tx)
    assert "PRBS of order 20" in describe_patterns(QAM16, target)[-1]
    assert len(split_symbols(target, 256).test) > 25_000
