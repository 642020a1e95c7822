"""Report notes on the receiver's estimates and selections."""

from hwnleq.dsp.arrays import count_rows
from hwnleq.dsp.equalize import Equalized
from hwnleq.dsp.receiver_state import CarrierState, FrontEnd, TrackerConfig, compute_spread


def describe_receiver(result: Equalized, symbol_rate: float | None, stated: float) -> list[str]:
    """`stated` is the number of samples per symbol that the capture claims."""
    front, notes = result.front, []
    if front.sps == 2:
        notes.append(_describe_front_end(front, symbol_rate))
    elif front.clock_offset_ppm:
        notes.append(f"The record has a clock offset of {front.clock_offset_ppm:+.2f} ppm.")
    if abs(stated / front.samples_per_symbol - 1) > 1e-3:
        notes.append(
            f"The stated rates give {stated:.6g} samples per symbol, but the record matches the "
            f"sent symbols only at {front.samples_per_symbol:.6g}, which was used. Check both."
        )
    if result.carrier:
        notes.append(_describe_carrier(result.carrier, front, symbol_rate))
    alignment, taps = result.alignment, result.filter.taps
    span = f"{len(taps)} symbols" if len(taps) > 1 else "one symbol"
    starts = " and ".join(f"{start:,}" for start in dict.fromkeys(alignment.starts.tolist()))
    note = f"The record starts at sent symbol {starts}"
    if alignment.skews.any():
        note += f", with Q {' and '.join(f'{s:+d}' for s in alignment.skews[1::2])} symbols after I"
    notes.append(f"{note}. The widely linear filter spans {span}.")
    if result.tracking:
        notes.append(_describe_tracking(result.tracking))
    used, symbols = count_rows(alignment.rows), len(result.symbols)
    if used < 0.98 * symbols:
        notes.append(f"Only {used:,} of the record's {symbols:,} symbols hold the sent pattern.")
    return notes


def _describe_tracking(tracking: TrackerConfig) -> str:
    windows = zip(("gain", "phase", "offset"), tracking.windows, strict=True)
    parts = [f"the {name} over {window:,} symbols" for name, window in windows if window]
    if tracking.lms_step:
        parts.append(f"the filter response with DD-LMS at step {tracking.lms_step:g}")
    return f"The linear receiver tracks {', '.join(parts)}."


def _describe_front_end(front: FrontEnd, symbol_rate: float | None) -> str:
    found = [f"{front.samples_per_symbol:.6g} samples per symbol"]
    if front.timing is None:
        found.append("no clock tone")
    if front.clock_offset_ppm:
        found.append(f"a clock offset of {front.clock_offset_ppm:+.2f} ppm")
    if any(front.iq_skews):
        found.append(f"an I/Q skew of {' and '.join(f'{s:+.2f}' for s in front.iq_skews)} symbols")
    if front.dispersion and symbol_rate:
        found.append(f"a dispersion of {front.dispersion / symbol_rate**2 * 1e24:+,.0f} ps^2")
    elif front.dispersion:
        found.append(f"a dispersion over {compute_spread(front.dispersion):,.0f} symbols")
    return f"The record is raw, with {', '.join(found)}."


def _describe_carrier(carrier: CarrierState, front: FrontEnd, symbol_rate: float | None) -> str:
    offset = front.carrier + carrier.offset
    frequency = f"{offset:+.4f} symbol rates"
    if symbol_rate:
        frequency = f"{offset * symbol_rate / 1e6:+,.1f} MHz"
    spectrum = ", with an inverted spectrum" if any(carrier.conjugated) else ""
    shared = " of both channels" if carrier.joint and len(carrier.conjugated) > 1 else ""
    method = "Recovery is blind."
    if carrier.pilot_spacing:
        spacing = carrier.pilot_spacing
        method = f"One sent symbol in {spacing} is a pilot, and is left out of the BER."
    if carrier.tracks_polarization:
        method = f"The polarization moves, and is followed. {method}"
    if carrier.window == 0:
        return f"The symbols change their quadrant, and these cycle slips are undone. {method}"
    return (
        f"The carrier lies at {frequency}{spectrum}. Its phase is estimated over {carrier.window} "
        f"symbols{shared}. {method}"
    )
