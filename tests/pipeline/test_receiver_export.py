"""receiver.json against the formula of docs/receiver.md."""

import json

import numpy as np
import pytest

import hwnleq
from hwnleq.dsp.receiver_state import Received
from tests.pipeline import tiny


@pytest.mark.parametrize("create_link", [tiny.create_pam4_link, tiny.create_skewed_link])
def test_the_documented_formula_reproduces_the_symbols(create_link, tmp_path):
    rx, tx = create_link()
    hwnleq.run((rx, tx), tmp_path, until="receive")
    receiver = json.loads((tmp_path / "receiver.json").read_text())
    assert not receiver["before_filter"] and not receiver["after_filter"]
    rails = rx.view(rx.real.dtype).reshape(len(rx), -1)
    x = (rails - np.array(receiver["input_mean"])) / receiver["input_deviation"]
    x = x.reshape(len(x) // receiver["samples_per_symbol"], -1)
    taps, expected = np.array(receiver["taps"]), Received.load(tmp_path / "steps/received.npz")
    k = np.arange(200, len(x) - 200)
    for o, (bias, skew) in enumerate(zip(receiver["bias"], receiver["skews"], strict=True)):
        y = bias + sum(x[k + skew + j - len(taps) // 2] @ taps[j, :, o] for j in range(len(taps)))
        assert y == pytest.approx(expected.symbols[k - expected.receiver.idle_symbols, o], abs=1e-4)


def test_the_exported_carrier_recovery_equalizes_the_record(tmp_path):
    rx, tx = tiny.create_link()
    k = np.arange(len(rx))
    rx = (rx + 0.3j * np.roll(rx, 1))[:, 0] * np.exp(2e-3j * k)
    hwnleq.run((rx, tx), tmp_path, until="receive")
    receiver = json.loads((tmp_path / "receiver.json").read_text())
    carrier = receiver["before_filter"]["carrier_recovery"]
    assert carrier["offset"] == pytest.approx(2e-3 / (2 * np.pi), abs=0.5 / len(rx))  # an FFT bin
    taps = (np.array(carrier["filter_weights"]) @ [1, 1j])[:, 0, 0]
    x = rx / receiver["input_deviation"] * np.exp(-2j * np.pi * carrier["offset"] * k)
    y, expected = np.convolve(x, taps[::-1], "same"), tx[:, 0] / 4
    y *= np.exp(-1j * np.angle(np.convolve(y * expected.conj(), np.ones(201), "same")))
    assert np.mean(abs(y - expected) ** 2) < 0.012  # the noise has 0.009, and the echo 0.056
