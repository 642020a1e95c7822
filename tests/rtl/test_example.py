"""fpga/equalizer_example.v around a filter, against NumPy's convolution."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_parallel_target,
    require_program,
)

EXAMPLE = Path(__file__).parents[2] / "fpga" / "equalizer_example.v"
BOARD = """
module board;
  parameter STALL = 0;
  reg clock = 0, reset = 1;
  integer cycle = 0;
  wire valid, last, overflow;
  wire ready = cycle < 50 || cycle >= 50 + STALL;
  wire signed [15:0] soft;
  wire [7:0] symbol = (cycle - 20) * 37 + 5;
  equalizer_example #(.IN_BITS(8), .OUT_BITS(16), .FRAME_WORDS(10)) example (
    clock, reset, cycle >= 20 && cycle < 120, symbol, valid, ready, soft, last, overflow
  );
  always #5 clock = !clock;
  initial #33 reset = 0;
  always @(posedge clock) begin
    cycle <= cycle + 1;
    if (!reset && valid && ready) $display("%0d %0d %0d", soft, last, overflow);
    if (cycle == 300) $finish(0);
  end
endmodule
"""


@require_program("iverilog")
@pytest.mark.parametrize("stall_cycles", [3, 60])
def test_frames_are_complete_or_overflow_is_set(stall_cycles, tmp_path):
    taps = (83, -45, 6)
    generate_design(make_filter_graph(taps), make_parallel_target(), tmp_path)
    (tmp_path / "board.v").write_text(BOARD)
    build = ["iverilog", f"-Pboard.STALL={stall_cycles}", "-o", "sim", EXAMPLE]
    subprocess.run([*build, *tmp_path.glob("*.v")], cwd=tmp_path, check=True)
    output = subprocess.check_output(["vvp", "sim"], cwd=tmp_path, text=True)
    soft, last, overflow = np.loadtxt(output.splitlines(), int).T

    assert last.tolist() == [k % 10 == 9 for k in range(len(last))]
    if stall_cycles == 3:
        symbols = (np.arange(100) * 37 + 5).astype(np.int8).astype(int)
        assert soft.tolist() == np.convolve(symbols, taps)[:100].tolist()
        assert not overflow.any()
    else:
        assert len(soft) < 100
        assert overflow[-1]
