// Add slicer_sum (ufixed<9,2>) of soft_quant (fixed<8,1>).
module hwnleq_slicer_sum (
  input wire aclk,
  input wire signed [7:0] x,
  input wire signed [7:0] x_1,
  output wire [8:0] y,
  output wire [8:0] y_1
);
  reg [8:0] sum;
  reg [8:0] sum_1;

  assign y = sum;
  assign y_1 = sum_1;

  always @(posedge aclk) begin  // stage 1
    sum <= {8'd128 + x, 1'd1};
  end

  always @(posedge aclk) begin  // stage 2
    sum_1 <= {8'd128 + x_1, 1'd1};
  end
endmodule
