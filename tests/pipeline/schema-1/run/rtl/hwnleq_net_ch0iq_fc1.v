// Matrix net_ch0iq_fc1 (fixed<17,0>) of symbols_window (fixed<10,1>).
module hwnleq_net_ch0iq_fc1 (
  input wire aclk,
  input wire signed [9:0] x,
  input wire signed [9:0] x_1,
  input wire signed [9:0] x_2,
  input wire signed [9:0] x_3,
  input wire signed [9:0] x_4,
  input wire signed [9:0] x_5,
  output wire signed [16:0] y,
  output wire signed [16:0] y_1,
  output wire signed [15:0] y_2
);
  reg signed [28:0] product;
  reg signed [28:0] product_1;
  reg signed [28:0] product_2;
  reg signed [27:0] product_3;
  reg signed [11:0] sum;
  reg [1:0] sum_1;
  reg signed [13:0] sum_2;
  reg signed [14:0] sum_3;
  reg signed [15:0] sum_4;
  reg signed [13:0] sum_5;
  reg signed [16:0] sum_6;
  reg signed [16:0] sum_7;
  reg signed [16:0] sum_8;
  reg signed [10:0] sum_9;
  reg signed [11:0] sum_10;
  reg signed [11:0] sum_11;
  reg signed [11:0] sum_12;
  reg signed [12:0] sum_13;
  reg signed [15:0] sum_14;
  reg signed [14:0] sum_15;
  reg signed [15:0] sum_16;
  reg signed [14:0] sum_15_d;
  reg signed [16:0] sum_17;
  reg signed [11:0] sum_18;
  reg signed [13:0] sum_19;
  reg signed [1:0] sum_20;
  reg signed [13:0] sum_21;
  reg signed [14:0] sum_22;
  reg signed [13:0] sum_23;
  reg signed [14:0] product_2_d;
  reg signed [15:0] sum_24;
  reg signed [15:0] sum_25;

  assign y = sum_8;
  assign y_1 = sum_17;
  assign y_2 = sum_25;

  always @(posedge aclk) begin  // stage 1
    product <= $signed(x_1) * $signed(20'd311309);
    product_1 <= $signed(x_3) * $signed(20'd442381);
    product_2 <= $signed(x) * $signed(20'd409611);
    product_3 <= $signed(x_5) * $signed(19'd196643);
    sum <= {{{2{x_2[9]}}, x_2[9:1]} - {x_4[9], x_4}, x_2[0]};
    sum_9 <= {x_3[9], x_3} + {x_5[9], x_5};
    sum_10 <= {{{2{x_2[9]}}, x_2[9:1]} + {x[9], x}, x_2[0]};
    sum_11 <= {{{2{x_3[9]}}, x_3[9:1]} - {x[9], x}, x_3[0]};
    sum_12 <= {{{2{x_2[9]}}, x_2[9:1]} - {x_5[9], x_5}, x_2[0]};
    sum_18 <= {{{2{x_2[9]}}, x_2[9:1]} + {x_1[9], x_1}, x_2[0]};
    sum_19 <= {-11'd252 + {x_4[9], x_4}, -3'd7};
  end

  always @(posedge aclk) begin  // stage 2
    sum_1 <= {1'd0, product[13]} + {1'd0, product_1[13]};
    sum_2 <= product_2[13:0] - {{2{sum[11]}}, sum};
    sum_3 <= {product[28:16] + {sum[11], sum}, product[15:14]};
    sum_4 <= {product_1[28], product_1[28:14]} - product_3[15:0];
    sum_13 <= {{{2{sum_9[10]}}, sum_9[10:1]} - sum_10, sum_9[0]};
    sum_14 <= {{{2{product[13]}}, product[13:3]} + {sum_11[11], sum_11}, product[2:0]};
    sum_15 <= {-12'd132 - sum_12, -3'd7};
    sum_20 <= {1'd0 - product_3[15], product_2[13]};
    sum_21 <= {{{2{sum_18[11]}}, sum_18[11:1]} + {product_3[27], product_3[27:16]}, sum_18[0]};
    sum_22 <= {sum_19[13], sum_19} - {product_1[13], product_1[13:0]};
    product_2_d <= product_2[28:14];
  end

  always @(posedge aclk) begin  // stage 3
    sum_5 <= {12'd0, sum_1} + sum_2;
    sum_6 <= {{2{sum_3[14]}}, sum_3} + {sum_4[15], sum_4};
    sum_16 <= sum_14 - {{3{sum_13[12]}}, sum_13};
    sum_15_d <= sum_15;
    sum_23 <= sum_21 - {{12{sum_20[1]}}, sum_20};
    sum_24 <= {sum_22[14], sum_22} - {product_2_d[14], product_2_d};
  end

  always @(posedge aclk) begin  // stage 4
    sum_7 <= {{3{sum_5[13]}}, sum_5} + sum_6;
    sum_17 <= {{sum_16[15], sum_16[15:1]} + {sum_15_d[14], sum_15_d}, sum_16[0]};
    sum_25 <= {{2{sum_23[13]}}, sum_23} + sum_24;
  end

  always @(posedge aclk) begin  // stage 5
    sum_8 <= sum_7 + -17'd5185;
  end
endmodule
