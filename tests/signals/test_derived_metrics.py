"""EVM, NGMI, NMSE and ACPR against closed forms."""

import numpy as np
import pytest
from scipy.integrate import quad

from hwnleq.signals.constellation import Constellation, to_rails
from hwnleq.signals.metrics import limit_snr, measure_quality

SAMPLE_COUNT = 2**16


def create_noisy_symbols(constellation, sigma):
    random = np.random.default_rng(0)
    indices = random.choice(constellation.size, 4 * SAMPLE_COUNT, p=constellation.probabilities)
    target = constellation.grid_points[indices]
    return target, target + random.normal(0, sigma, target.shape)


def create_band_noise(low, high, seed=0):
    """Complex Gaussian noise of unit power, from `low` to `high` times the sample rate."""
    frequencies = np.fft.fftfreq(SAMPLE_COUNT)
    spectrum = np.random.default_rng(seed).normal(size=(SAMPLE_COUNT, 2)) @ [1, 1j]
    samples = np.fft.ifft(spectrum * ((low < frequencies) & (frequencies < high)))
    return samples / samples.std()


def measure_waveform(sent, received):
    rails = 2 if np.iscomplexobj(sent) else 1
    return measure_quality(None, to_rails(sent), soft=to_rails(received), rails=rails)


def test_evm_is_the_rms_error_over_the_rms_symbol():
    constellation = Constellation(4, 2)
    target, soft = create_noisy_symbols(constellation, 0.05)
    quality = measure_quality(constellation, target, soft=0.9 * soft)
    assert quality.evm_percent == pytest.approx(100 * 0.05 / (5 / 16) ** 0.5, rel=0.01)


def test_a_slicer_has_no_evm_gain():
    constellation = Constellation(4, 2)
    target, soft = create_noisy_symbols(constellation, 0.09)
    linear = measure_quality(constellation, target, soft=soft)
    sliced = measure_quality(constellation, target, soft=constellation.slice_to_grid(soft))
    assert sliced.evm_percent < 0.5 * linear.evm_percent
    assert limit_snr(linear, sliced).evm_percent == linear.evm_percent


@pytest.mark.parametrize("prior", [0.5, 0.8])
@pytest.mark.parametrize("is_square", [True, False])
def test_ngmi_of_a_binary_signal_is_one_minus_its_equivocation(prior, is_square):
    sigma, priors = 0.35, () if prior == 0.5 else (prior, 1 - prior)
    points = () if is_square else ((-0.5,), (0.5,))
    constellation = Constellation(2 * is_square, 1, points=points, priors=priors)

    def compute_equivocation_density(y):
        joint = np.array([prior, 1 - prior]) * np.exp(
            -0.5 * ((y + np.array([0.5, -0.5])) / sigma) ** 2
        )
        return -(joint @ np.log2(joint / joint.sum())) / (sigma * (2 * np.pi) ** 0.5)

    target, soft = create_noisy_symbols(constellation, sigma)
    expected = 1 - quad(compute_equivocation_density, -3, 3)[0]
    assert measure_quality(constellation, target, soft=soft).ngmi == pytest.approx(
        expected, abs=0.006
    )


def test_ngmi_of_noiseless_shaped_qam_is_one():
    marginal = np.array([0.1, 0.4, 0.4, 0.1])
    constellation = Constellation(4, 2, priors=np.outer(marginal, marginal).ravel())
    target, soft = create_noisy_symbols(constellation, 0.01)
    quality = measure_quality(constellation, target, soft=soft)
    assert quality.gmi_bits < 3.5 and quality.ngmi == pytest.approx(1, abs=1e-6)


def test_nmse_counts_a_gain_error():
    sent = create_band_noise(-0.1, 0.1)
    assert measure_waveform(sent, 1.1 * sent).nmse_db == pytest.approx(-20, abs=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, np.real])
def test_acpr_with_white_noise_is_its_share_of_the_band(convert):
    sent = create_band_noise(-0.1, 0.1)
    received = sent + 0.01 * create_band_noise(-0.5, 0.5, seed=1)
    acpr_db = measure_waveform(convert(sent), convert(received)).acpr_db
    assert acpr_db == pytest.approx(10 * np.log10(1e-4 * 0.2), abs=0.3)


@pytest.mark.parametrize("frequency", [-0.2, 0.25])
def test_acpr_is_that_of_the_stronger_side_even_across_gaps(frequency):
    sent = create_band_noise(-0.1, 0.1)
    received = sent + 1e-3 * np.exp(2j * np.pi * frequency * np.arange(SAMPLE_COUNT))
    index = np.flatnonzero(np.arange(SAMPLE_COUNT) % 5000 < 3000)
    assert measure_waveform(sent[index], received[index]).acpr_db == pytest.approx(-60, abs=0.3)


def test_acpr_is_undefined_without_an_adjacent_channel():
    sent = create_band_noise(-0.3, 0.3)
    assert measure_waveform(sent, 1.1 * sent).acpr_db is None
