// Matrix net_ch0iq_fc2 (fixed<16,-2>) of net_ch0iq_fc1_act_quant (ufixed<8,-2>).
module hwnleq_net_ch0iq_fc2 (
  input wire aclk,
  input wire [7:0] x,
  input wire [7:0] x_1,
  input wire [7:0] x_2,
  output wire signed [13:0] y,
  output wire signed [15:0] y_1
);
  reg [22:0] product;
  reg signed [10:0] sum;
  reg signed [13:0] sum_1;
  reg signed [13:0] negated;
  reg signed [13:0] sum_2;
  reg signed [10:0] sum_3;
  reg [11:0] sum_4;
  reg signed [13:0] sum_2_d;
  reg signed [14:0] sum_5;
  reg [11:0] sum_4_d;
  reg signed [15:0] sum_6;

  assign y = negated;
  assign y_1 = sum_6;

  always @(posedge aclk) begin  // stage 1
    product <= $signed({1'd0, x_2}) * $signed(17'd40985);
    sum <= {{3'd0, x_1[7:2]} - {1'd0, x_1}, x_1[1:0]};
    sum_2 <= {{6'd0, x_1[7:5]} - {1'd0, x_1}, x_1[4:0]};
  end

  always @(posedge aclk) begin  // stage 2
    sum_1 <= {{1'd0, product[12:2]} + {sum[10], sum}, product[1:0]};
    sum_3 <= {3'd0, x} - {1'd0, product[22:13]};
    sum_4 <= {{4'd0, x[7:3]} + {1'd0, x}, x[2:0]};
    sum_2_d <= sum_2;
  end

  always @(posedge aclk) begin  // stage 3
    negated <= -sum_1;
    sum_5 <= {{4{sum_3[10]}}, sum_3} + {sum_2_d[13], sum_2_d};
    sum_4_d <= sum_4;
  end

  always @(posedge aclk) begin  // stage 4
    sum_6 <= {{sum_5[14], sum_5[14:2]} - {2'd0, sum_4_d}, sum_5[1:0]};
  end
endmodule
