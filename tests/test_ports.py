"""`hardware.outputs`, the TDATA widths and TLAST, in both back ends."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from hwnleq.backends.hls.backend import HlsBackend
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.errors import InputError
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import run_graph
from hwnleq.ir.output_selection import select_outputs
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.signature import EqualizerSignature, OutputRole, SignalFormat
from hwnleq.targets.settings import HardwareSettings
from hwnleq.targets.target import Target
from tests.hls.projects import edit, matrix, random_weights, source
from tests.rtl.designs import generate_design, replace_in_file, require_program, run_lint

# Sends one beat with TLAST to the top function, without the generated testbench.
RAW_BEAT_PROGRAM = """
#include <cstdio>
int main() {
    hls::stream<ap_axiu<64, 0, 0, 0> > in;
    hls::stream<ap_axiu<2048, 0, 0, 0> > scores;
    hls::stream<ap_axiu<32, 0, 0, 0> > bits;
    ap_axiu<64, 0, 0, 0> beat;
    beat.data = 0xffff80037f05fe01ull;
    beat.last = 1;
    in.write(beat);
    hwnleq_hls(in, scores, bits);
    ap_axiu<2048, 0, 0, 0> wide = scores.read();
    ap_axiu<32, 0, 0, 0> narrow = bits.read();
    printf("%d %d %u\\n", narrow.last.to_int(), narrow.keep.to_int(), narrow.data.to_uint());
    for (int i = 0; i < 64; i++) printf("%d ", (wide.data >> 32 * i).to_int());
}
"""
GRAY_16QAM = [4 * i + q for i in (0, 1, 3, 2) for q in (0, 1, 3, 2)]


def make_classifier() -> Graph:
    scores = matrix("sums", source(2), 8 * random_weights((2, 16)))
    decisions = ops.ArgMax(name="choice", inputs=(scores,), group=16)
    roles = (OutputRole.SCORES, OutputRole.DECISIONS)
    signature = EqualizerSignature("cnn", SignalFormat(1, 2, Constellation(4, 2)), 0, roles)
    return Graph({"scores": scores, "decisions": decisions}, signature=signature)


def test_unselected_outputs_take_no_logic():
    graph, target = make_classifier(), Target(lanes=3)
    full, scores, decisions = (
        RtlBackend().estimate(graph, replace(target, outputs=outputs))
        for outputs in (None, ("scores",), ("decisions",))
    )
    assert [layer.name for layer in scores.layers] == ["symbols", "sums"]
    assert max(scores.predicted.lut, decisions.predicted.lut) < full.predicted.lut
    assert (full.output_bits, decisions.output_bits, decisions.input_bits) == (2048, 32, 64)
    assert "m_axis_tdata has 2,048 bits" in full.notes[0]
    assert decisions.notes == []


@pytest.mark.parametrize("offset", [-2, 0])
def test_bit_labels_cover_the_proven_range_of_the_decisions(offset):
    levels = ops.Requantize(
        name="levels", inputs=(source(1),), shift=0, rounding="floor", low=offset, high=5
    )
    signal = SignalFormat(1, 1, Constellation(4, 1))
    signature = EqualizerSignature("mlp", signal, 0, (OutputRole.DECISIONS,))
    graph = select_outputs(Graph({"decisions": levels}, signature=signature), ["bits"])
    assert run_graph(graph, np.arange(4)[:, None])["bits"].ravel().tolist() == [0, 1, 3, 2]


def test_outputs_may_be_comma_separated():
    assert HardwareSettings(outputs="bits, soft").outputs == ("bits", "soft")


def test_missing_outputs_are_refused():
    graph = make_classifier()
    with pytest.raises(InputError, match=r"'soft'.*from: scores, decisions, bits"):
        select_outputs(graph, ["decisions", "soft"])
    with pytest.raises(InputError, match=r"Set model\.llr_bits"):
        select_outputs(graph, ["llr"])
    with pytest.raises(InputError, match="only to an equalizer"):
        select_outputs(replace(graph, signature=None), ["scores"])


@require_program("iverilog")
@require_program("verilator")
def test_rtl_words_are_padded_above_the_last_symbol(tmp_path):
    graph = make_classifier()
    generate_design(graph, Target(lanes=3, outputs=("bits", "decisions")), tmp_path, symbols=60)
    top = tmp_path / "hwnleq_top.v"
    assert re.findall(r"\[(\d+):0\] [sm]_axis_tdata", top.read_text()) == ["63", "63"]
    decisions = run_graph(graph, make_stress_inputs(graph, 60))["decisions"][:3, 0].tolist()
    expected = sum((k | GRAY_16QAM[k] << 8) << 16 * lane for lane, k in enumerate(decisions))
    assert (tmp_path / "tb/expected.mem").read_text().split()[0] == f"1{expected:016x}"
    assert simulate_design(tmp_path, "icarus").status == "pass"
    assert run_lint(tmp_path) == ""
    replace_in_file(top, "m_axis_tdata[63:48] = 0", "m_axis_tdata[63:48] = 1")
    assert "padding" in simulate_design(tmp_path, "icarus").detail


def test_hls_beats_have_the_documented_layout_and_tlast(tmp_path):
    graph, target = make_classifier(), Target(lanes=3, outputs=("scores", "bits"))
    plan = HlsBackend().generate(graph, target, tmp_path, make_stress_inputs(graph, 12))
    assert "out0_scores has 2,048 bits" in plan.notes[0]
    (tmp_path / "raw.cpp").write_text(RAW_BEAT_PROGRAM)
    sources = ["-Ifirmware/ap_types", "-include", "firmware/hwnleq_hls.cpp", "raw.cpp"]
    subprocess.run(["g++", "-std=c++11", *sources, "-o", "raw"], cwd=tmp_path, check=True)
    last, keep, bits, *scores = map(int, subprocess.check_output([tmp_path / "raw"]).split())
    expected = run_graph(graph, np.array([[1, -2], [5, 127], [3, -128]]))
    labels = [GRAY_16QAM[k] for k in expected["decisions"][:, 0]]
    assert (last, keep, bits) == (1, 0xF, int.from_bytes(labels, "little"))
    assert scores == expected["scores"].ravel().tolist() + [0] * 16

    edit(tmp_path / "firmware/hwnleq_hls.cpp", "last, out1_bits", "false, out1_bits")
    check = HlsBackend().simulate(select_outputs(graph, target.outputs), tmp_path)
    assert (check.status, "TLAST is wrong" in check.detail) == ("fail", True)
