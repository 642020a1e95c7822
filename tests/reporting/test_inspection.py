import numpy as np
import pytest
from matplotlib.image import imread

from hwnleq.dsp.lock_error import LockError
from hwnleq.reporting.diagnostics import write_capture_plot, write_lock_plot
from hwnleq.reporting.escape import format_csv
from hwnleq.reporting.inspection import inspect_capture
from hwnleq.reporting.text_plots import estimate_spectrum, render_text_plots
from hwnleq.signals.capture import Capture
from tests.io.capture_fixtures import generate_prbs_qam16, generate_qam

RX, TX = generate_qam(4000, 2)


def test_what_was_understood():
    text = str(inspect_capture(Capture(np.repeat(RX, 2, axis=0), TX, 10e9, 25e9, 375.0)))
    for fact in ("8,000 complex samples x 2", "16-QAM", "10 GBd", "2.5, from the rates", "375 km"):
        assert fact in text
    assert "-12.5 to 12.5 GHz" in text and "Note" not in text


@pytest.mark.parametrize(
    ("capture", "remark"),
    [
        (Capture(RX.real.clip(-0.3, 0.3)), "may clip"),
        (Capture(RX), "not found; give `tx`"),
        (Capture(RX, generate_prbs_qam16(15, 4000)), "PRBS of order 15"),
        (Capture(RX, np.tile(TX[:1000], (4, 1))), "repeats"),
        (Capture(RX, generate_qam(4000, levels=6)[1]), "36-point QAM"),
        (Capture(RX, 0.1 * np.cumsum(RX, axis=0)), "waveform"),
    ],
)
def test_remarks(capture, remark):
    assert remark in str(inspect_capture(capture))


def test_a_tone_shows_at_its_frequency():
    tone = np.exp(0.5j * np.pi * np.arange(4096))
    frequency, level_db = estimate_spectrum(tone, 256)
    assert frequency[level_db.argmax()] == 0.25
    assert render_text_plots(tone, None).splitlines()[1].split("|")[1][24] == "#"


@pytest.mark.parametrize("capture", [Capture(RX, TX), Capture(RX.real[:2, :1])])
def test_the_plot_of_a_capture(tmp_path, capture):
    write_capture_plot(tmp_path / "plot.png", capture)
    assert imread(tmp_path / "plot.png").std() > 0.02
    assert "Spectrum" in str(inspect_capture(capture))


def test_the_plot_of_a_receiver_that_did_not_lock(tmp_path):
    write_lock_plot(tmp_path / "plot.png", LockError("clock recovery", r"costs $\5 or $6", RX))
    assert imread(tmp_path / "plot.png").std() > 0.02


def test_a_spreadsheet_runs_no_name():
    text = format_csv("a", [{"a": each} for each in ("=1+1", "-x", "cnn", -1)])
    assert text.split() == ["a", "'=1+1", "'-x", "cnn", "-1"]
