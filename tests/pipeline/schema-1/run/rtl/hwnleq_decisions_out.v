// Add decisions_out (ufixed<4,4>) of add_3_in_2 (ufixed<2,2>), add_3_in (ufixed<2,2>).
module hwnleq_decisions_out (
  input wire aclk,
  input wire [1:0] x,
  input wire [1:0] x_1,
  output wire [3:0] y
);
  reg [1:0] x_d;
  reg [3:0] sum;

  assign y = sum;

  always @(posedge aclk) begin  // stage 1
    x_d <= x;
  end

  always @(posedge aclk) begin  // stage 2
    sum <= {2'd0 + x_d, x_1};
  end
endmodule
