// hwnleq_top between a receiver without backpressure and a DMA engine that needs TLAST framing.
//
// Add the *.v files of a run's rtl/ directory, and take both widths from its hwnleq_top.v.
module equalizer_example #(
  parameter IN_BITS = 64,  // of s_axis_tdata
  parameter OUT_BITS = 128,  // of m_axis_tdata
  parameter FRAME_WORDS = 1024
) (
  input wire clock,
  input wire reset,  // asynchronous, active high
  input wire symbols_valid,
  input wire [IN_BITS-1:0] symbols,  // after the linear filter, in the input's fixed-point format
  output wire m_axis_tvalid,
  input wire m_axis_tready,
  output wire [OUT_BITS-1:0] m_axis_tdata,
  output wire m_axis_tlast,
  output reg overflow  // sticky: an input word was dropped because of backpressure
);
  (* ASYNC_REG = "TRUE" *) reg [1:0] released;
  always @(posedge clock or posedge reset)
    if (reset) released <= 2'b00;
    else released <= {released[0], 1'b1};
  wire aresetn = released[1];

  wire ready;
  reg started;  // words before the first TREADY do not count as overflow
  reg [31:0] words;
  wire last = words == FRAME_WORDS - 1;
  always @(posedge clock) begin
    if (ready) started <= 1'b1;
    if (symbols_valid && ready) words <= last ? 0 : words + 1;
    if (symbols_valid && !ready && started) overflow <= 1'b1;
    if (!aresetn) {started, words, overflow} <= 0;
  end

  hwnleq_top u_equalizer (
    .aclk(clock), .aresetn(aresetn),
    .s_axis_tvalid(symbols_valid), .s_axis_tready(ready), .s_axis_tdata(symbols), .s_axis_tlast(last),
    .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready), .m_axis_tdata(m_axis_tdata),
    .m_axis_tlast(m_axis_tlast)
  );
endmodule
