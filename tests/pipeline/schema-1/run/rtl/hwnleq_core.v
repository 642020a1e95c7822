// The lanes and the delay lines that they share.
module hwnleq_core (
  input wire aclk,
  input wire [0:0] aresetn,
  input wire [0:0] in_valid,
  input wire [19:0] in_data,
  output wire [21:0] out_data,
  output wire [0:0] out_valid
);
  wire [9:0] symbols_0_now;
  wire [19:0] symbols_0_line;
  wire [9:0] symbols_1_now;
  wire [19:0] symbols_1_line;
  reg [13:0] valid_after;

  assign out_valid = valid_after[13];
  (* layer = "symbols_window" *) hwnleq_history #(.BITS(10), .LANES(1), .DEPTH(2)) u_history (
    .aclk(aclk), .aresetn(aresetn), .valid(in_valid), .now(symbols_0_now),
    .line(symbols_0_line)
  );
  (* layer = "symbols_window" *) hwnleq_history #(.BITS(10), .LANES(1), .DEPTH(2)) u_history_1 (
    .aclk(aclk), .aresetn(aresetn), .valid(in_valid), .now(symbols_1_now),
    .line(symbols_1_line)
  );
  genvar lane;
  generate for (lane = 0; lane < 1; lane = lane + 1) begin : lanes
    hwnleq_lane u_lane (
      .aclk(aclk), .symbol(in_data[lane*20 +: 20]), .result(out_data[lane*22 +: 22]),
      .symbols_0_now(symbols_0_now[(0-lane)*10 +: 10]),
      .symbols_0_past(symbols_0_line[(0-lane)*10 +: 20]),
      .symbols_1_now(symbols_1_now[(0-lane)*10 +: 10]),
      .symbols_1_past(symbols_1_line[(0-lane)*10 +: 20])
    );
  end endgenerate

  always @(posedge aclk) begin  // stage 1
    valid_after <= aresetn ? {valid_after[12:0], in_valid} : 14'd0;
  end
endmodule
