"""receiver.json: the receiver's taps and scales, for use outside hwnleq."""

import json
from dataclasses import asdict

from hwnleq.dsp.receiver_state import Receiver

SCHEMA_VERSION = 1


def format_receiver(receiver: Receiver) -> str:
    """Return the JSON text. docs/receiver.md documents its keys and the filter's formula."""
    front, carrier, tracking = receiver.front, receiver.carrier, receiver.tracking
    is_orthogonalized = front.sps == 2 and receiver.input_is_complex and receiver.rails == 2
    steps = {
        "iq_skew_symbols": list(front.iq_skews) if any(front.iq_skews) else None,
        "orthogonalization": is_orthogonalized,
        "down_conversion_symbol_rates": front.carrier,
        "resampling_from": front.samples_per_symbol != front.sps and front.samples_per_symbol,
        "dispersion_symbols_squared": front.dispersion,
        "clock_offset_ppm": front.clock_offset_ppm,
        "carrier_recovery": carrier and asdict(carrier),
    }
    # After carrier recovery, the filter takes the samples only if the complex one is bypassed.
    takes_samples = not carrier or receiver.taps.shape[1] == 2 * front.sps * receiver.input_channels
    content = {
        "schema": SCHEMA_VERSION,
        "input_mean": receiver.input_mean,
        "input_deviation": receiver.input_deviation,
        "before_filter": {name: value for name, value in steps.items() if value},
        "samples_per_symbol": front.sps if takes_samples else 1,
        "taps": receiver.taps.tolist(),
        "bias": receiver.bias.tolist(),
        "skews": receiver.skews.tolist(),
        "after_filter": {"tracking": asdict(tracking)} if tracking else {},
        "first_symbols": receiver.starts,
        "waveform_scale": receiver.tx_scale,
        "waveform_offset": receiver.tx_offset,
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
