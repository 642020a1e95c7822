"""The equalizer signature and its ONNX metadata."""

import pytest

from hwnleq.signals.sample_format import SampleFormat
from hwnleq.signals.signature import EqualizerSignature, OutputRole, SignalFormat

STORED = '{"schema": 1, "model": "cnn", "delay_symbols": 5, "channels": 2, "rails": 2, "levels": 8}'


@pytest.mark.parametrize("text", [STORED, STORED.replace("8", "null")])
def test_metadata_round_trips_unchanged(text):
    assert EqualizerSignature.from_metadata(text, ["soft"]).to_metadata() == text


def test_port_sizes_follow_from_the_roles():
    signature = EqualizerSignature.from_metadata(STORED, ["soft", "scores", "decisions"])
    assert [port.size for port in signature.output_ports] == [4, 128, 2]
    assert (signature.model_name, signature.delay_symbols) == ("cnn", 5)


@pytest.mark.parametrize(
    ("text", "output_name", "field"),
    [
        (STORED.replace('"schema": 1', '"schema": 2'), "soft", "schema"),
        (STORED.replace("5", "-1"), "soft", "delay_symbols"),
        (STORED, "logits", "logits"),
    ],
)
def test_invalid_metadata_is_rejected(text, output_name, field):
    with pytest.raises(ValueError, match=field):
        EqualizerSignature.from_metadata(text, [output_name])


def test_sample_format_is_stored_in_the_metadata():
    signal = SignalFormat(1, 2, None, samples=SampleFormat(2, 4, 8, False, 11, (0, 3)))
    signature = EqualizerSignature("mlp", signal, 9, (OutputRole.SOFT,))
    assert EqualizerSignature.from_metadata(signature.to_metadata(), ["soft"]) == signature
    assert signal.input_size == 8
