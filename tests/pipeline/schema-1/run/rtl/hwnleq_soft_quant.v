// Requantize soft_quant (fixed<8,1>) of soft_sum (fixed<20,2>).
module hwnleq_soft_quant (
  input wire aclk,
  input wire signed [19:0] x,
  input wire signed [19:0] x_1,
  output wire signed [7:0] y,
  output wire signed [7:0] y_1
);
  reg signed [7:0] clipped;
  reg signed [7:0] clipped_1;

  assign y = clipped;
  assign y_1 = clipped_1;

  always @(posedge aclk) begin  // stage 1
    clipped <= (!x[19] && |x[19:18]) ? 8'd127 : (!x[19] || &x[19:18]) ? x[18:11] : -8'd128;
  end

  always @(posedge aclk) begin  // stage 2
    clipped_1 <= (!x_1[19] && |x_1[19:18]) ? 8'd127 : (!x_1[19] || &x_1[19:18]) ? x_1[18:11] : -8'd128;
  end

  wire unused = &{
    x[10:0], x_1[10:0]
  };
endmodule
