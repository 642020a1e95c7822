// Add soft_out (fixed<9,1>) of soft_quant (fixed<8,1>).
module hwnleq_soft_out (
  input wire aclk,
  input wire signed [7:0] x,
  input wire signed [7:0] x_1,
  output wire signed [8:0] y,
  output wire signed [8:0] y_1
);
  reg signed [8:0] sum;
  reg signed [8:0] sum_1;

  assign y = sum;
  assign y_1 = sum_1;

  always @(posedge aclk) begin  // stage 1
    sum <= {8'd0 + x, 1'd1};
  end

  always @(posedge aclk) begin  // stage 2
    sum_1 <= {8'd0 + x_1, 1'd1};
  end
endmodule
