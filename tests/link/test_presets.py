import numpy as np
import pytest
from scipy import stats

from hwnleq.dsp.receive import receive
from hwnleq.errors import InputError
from hwnleq.link.settings import PRESETS, LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.signals.settings import CaptureSettings

NO_BOUND = CaptureSettings(fiber_km=0)


def receive_preset(preset, capture_settings=NO_BOUND, **settings):
    return receive(simulate(preset, LinkSettings(**settings)), capture_settings)


def compute_qam_ber(levels, snr):
    """Gray-coded square QAM in Gaussian noise, counting errors to a neighbour."""
    distance = np.sqrt(3 * snr / (levels**2 - 1))
    return 2 * (1 - 1 / levels) / np.log2(levels) * stats.norm.sf(distance)


def test_at_low_power_the_ber_is_that_of_amplifier_and_transceiver_noise():
    ase_w = 5 * (10**2 - 1) * 6.626e-34 * 193.4e12 / 2 * 10e9
    snr = 1 / (ase_w / (10**-1.1 * 1e-3 / 2) + 10**-2.5)
    linear = receive_preset("fiber-375km", power_dbm=-11, linewidth_hz=0, symbols=2**16).baselines[
        "linear"
    ]
    assert linear.snr_db == pytest.approx(10 * np.log10(snr), abs=0.1)
    assert linear.ber == pytest.approx(compute_qam_ber(8, snr), rel=0.05)


@pytest.mark.parametrize(("power_dbm", "q_db"), [(1, 8.11), (3, 6.24)])
def test_the_ideal_link_has_its_reference_q_and_bound(power_dbm, q_db):
    result = receive_preset("fiber-375km", None, power_dbm=power_dbm, linewidth_hz=0)
    assert result.receiver.carrier is None
    assert result.baselines["linear"].q_db == pytest.approx(q_db, abs=0.15)
    assert result.baselines["back-propagation"].q_db == pytest.approx(11.33, abs=0.25)


def test_long_haul_link_has_its_reference_linear_q():
    result = receive_preset("fiber-1190km", power_dbm=-3, symbols=2**15)
    assert result.constellation.name == "16-QAM"
    assert result.receiver.front.dispersion / 34e9**2 == pytest.approx(-5.357e-24 * 1190, rel=0.02)
    assert result.baselines["linear"].q_db == pytest.approx(8.0, abs=0.2)


def test_direct_detection_link_has_adc_codes_and_its_reference_linear_ber():
    capture = simulate("imdd-100g", LinkSettings(symbols=2**17))
    assert capture.rx.shape == (2**18, 1)
    assert np.isin(capture.rx, np.arange(-128, 128)).all()
    assert receive(capture).baselines["linear"].ber == pytest.approx(6.0e-3, rel=0.15)


def test_the_reference_terahertz_link():
    baselines = receive_preset("thz-reference").baselines
    assert baselines["minimum-distance"].ber == pytest.approx(2.5e-3, rel=0.15)
    assert 1.3e-3 < baselines["linear"].ber < 2.1e-3


@pytest.mark.parametrize(
    ("preset", "ber"), [("thz-10g", 0.039), ("thz-20g", 0.077), ("thz-30g", 0.18)]
)
def test_the_fitted_links_have_the_papers_order_of_ber_after_dd_lms(preset, ber):
    assert ber / 2.5 < receive_preset(preset, symbols=2**15).baselines["dd-lms"].ber < ber * 2.5


@pytest.mark.parametrize(("power_dbm", "gain_db"), [(-4, -0.1), (5, 2.5)])
@pytest.mark.parametrize("preset", ["fiber-375km", "fiber-1200km"])
def test_both_fiber_presets_lock_over_the_papers_powers(preset, power_dbm, gain_db):
    baselines = receive_preset(preset, None, power_dbm=power_dbm, symbols=2**14).baselines
    assert baselines["linear"].ber < 0.1
    assert baselines["back-propagation"].snr_db > baselines["linear"].snr_db + gain_db


def test_the_receiver_estimates_all_impairments_together():
    result = receive_preset(
        "fiber-375km",
        symbols=2**15,
        offset_hz=-400e6,
        rotation_deg=45,
        pmd_ps_sqrt_km=1,
        iq_gain_db=1,
        iq_phase_deg=8,
        drive_rad=0.2,
        clock_offset_ppm=60,
        adc_bits=7,
        delay_symbols=1234.6,
    )
    receiver = result.receiver
    assert receiver.front.clock_offset_ppm == pytest.approx(60, abs=2)
    assert receiver.front.dispersion / 1e20 == pytest.approx(-21.6676e-24 * 375, rel=0.1)
    assert receiver.front.carrier + receiver.carrier.offset == pytest.approx(-0.04, abs=1e-4)
    assert receiver.starts[0] == pytest.approx(-1234.6, abs=1)
    assert result.baselines["linear"].q_db > 7.3


@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "fiber-1200km"])
def test_the_seed_and_every_setting_change_the_record(preset):
    def simulate_record(seed=0, **settings):
        if PRESETS[preset].get("linewidth_hz") == 0:  # the ideal link has no offset or rotation
            settings = {"linewidth_hz": 1} | settings
        return simulate(preset, LinkSettings(**{"symbols": 1024} | settings), seed).rx

    base = simulate_record()
    assert np.array_equal(base, simulate_record())
    assert not np.array_equal(base, simulate_record(seed=1))
    for name, value in PRESETS[preset].items():
        other = {"constellation": "pam6", "entropy_bits": 1.9 if "imdd" in preset else 3}.get(name)
        other = other or (value + 1 if isinstance(value, int) else value * 1.02 + 0.1)
        assert not np.array_equal(
            base, simulate_record(**{name: min(other, 2000) if name == "symbols" else other})
        ), name


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("fibre", {}, "Unknown link preset"),
        ("thz-10g", {"power_dbm": 1}, "no setting link.power_dbm"),
        ("fiber-375km", {"linewidth_hz": 0, "offset_hz": 1e6}, "ideal link"),
        ("fiber-375km", {"sample_rate": 10e9}, "below the Nyquist rate"),
        ("fiber-375km", {"symbols": 2**22, "sample_rate": 1e12}, "the limit is"),
    ],
)
def test_invalid_link_settings_are_refused(preset, settings, message):
    with pytest.raises(InputError, match=message):
        simulate(preset, LinkSettings(**settings))
