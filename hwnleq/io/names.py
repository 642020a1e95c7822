"""Parsing variable and column names: signal role, device port, rail and channel."""

import re
from dataclasses import dataclass

ROLES = {
    "rx": {"rx", "received", "receive", "recv", "rec", "receiver", "measured", "adc"},
    "tx": {"tx", "sent", "transmitted", "transmit", "transmitter", "ref", "reference", "ideal"},
}
# The ports of a device under test. One such word is not conclusive: `rx_in`, `dac_out`.
PORTS = {"rx": {"out", "output"}, "tx": {"in", "input"}}
RAILS = {
    "i": {"i", "re", "real", "inphase"},
    "q": {"q", "im", "imag", "imaginary", "quadrature"},
}
RATE_UNIT = r"[kmg]?(?:hz|bd|baud|sa/?s|s/s|sps|sa)"
UNIT_SUFFIX = re.compile(r"[\[(]\s*(?:[mµunp]?[VAs]|a\.?u\.?|volts?|LSB)\s*[\])]")
CHANNEL = re.compile(r"[xyhv]|\d+")
COMPOUND_WORD = re.compile(
    r"(rx|tx)(sig|signal|data|syms?|symbols?)?([xyhv]?)([iq]?)|([xy])([iq])|([iq])([xy])"
    r"|([iqv]|sig|data)(in|out)|(tx)(bits?)"
)


@dataclass(frozen=True)
class VariableName:
    words: tuple[str, ...]  # lowercase, without a bracketed unit
    role: str | None  # "rx" or "tx"
    port_role: str | None  # "tx" for the input of a device under test, "rx" for its output
    rail: str | None  # "i" or "q"
    is_bits: bool
    channel_words: tuple[str, ...]  # shared by the I and Q columns of one channel
    signal_words: tuple[str, ...]  # shared by the channels of one signal


def parse_name(text: str) -> VariableName:
    text = UNIT_SUFFIX.sub("", re.sub(r"(?i)in[- _]phase", "inphase", text))
    words: list[str] = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*|\d+", text):
        parts = COMPOUND_WORD.fullmatch(word.lower())
        words += filter(None, parts.groups()) if parts else [word.lower()]
    # The last role word takes precedence: `tx.received` is a field of a struct.
    roles = (role for word in reversed(words) for role in ROLES if word in ROLES[role])
    channel_words = tuple(word for word in words if word not in RAILS["i"] | RAILS["q"])
    return VariableName(
        words=tuple(words),
        role=next(roles, None),
        port_role=next((role for role in PORTS if PORTS[role] & {*words}), None),
        rail=next((rail for rail in RAILS if RAILS[rail] & {*words}), None),
        is_bits=bool({"bit", "bits"} & {*words}),
        channel_words=channel_words,
        signal_words=tuple(word for word in channel_words if not CHANNEL.fullmatch(word)),
    )
