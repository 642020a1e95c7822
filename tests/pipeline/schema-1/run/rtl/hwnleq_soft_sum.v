// Add soft_sum (fixed<20,2>) of soft_in (fixed<10,1>), net_ch0iq_fc2 (fixed<16,-2>).
module hwnleq_soft_sum (
  input wire aclk,
  input wire signed [9:0] x,
  input wire signed [13:0] x_1,
  input wire signed [9:0] x_2,
  input wire signed [15:0] x_3,
  output wire signed [19:0] y,
  output wire signed [19:0] y_1
);
  reg signed [19:0] sum;
  reg signed [19:0] sum_d;
  reg signed [19:0] sum_d_1;
  reg signed [19:0] sum_d_2;
  reg signed [19:0] sum_d_3;
  reg signed [19:0] sum_d_4;
  reg signed [19:0] sum_d_5;
  reg signed [19:0] sum_d_6;
  reg signed [19:0] sum_d_7;
  reg signed [19:0] sum_1;
  reg signed [19:0] sum_2;
  reg signed [19:0] sum_2_d;
  reg signed [19:0] sum_2_d_1;
  reg signed [19:0] sum_2_d_2;
  reg signed [19:0] sum_2_d_3;
  reg signed [19:0] sum_2_d_4;
  reg signed [19:0] sum_2_d_5;
  reg signed [19:0] sum_2_d_6;
  reg signed [19:0] sum_2_d_7;
  reg signed [19:0] sum_2_d_8;
  reg signed [19:0] sum_3;

  assign y = sum_1;
  assign y_1 = sum_3;

  always @(posedge aclk) begin  // stage 1
    sum <= {11'd1 + {x[9], x}, 9'd129};
    sum_2 <= {11'd4 + {x_2[9], x_2}, 9'd149};
  end

  always @(posedge aclk) begin  // stage 2
    sum_d <= sum;
    sum_2_d <= sum_2;
  end

  always @(posedge aclk) begin  // stage 3
    sum_d_1 <= sum_d;
    sum_2_d_1 <= sum_2_d;
  end

  always @(posedge aclk) begin  // stage 4
    sum_d_2 <= sum_d_1;
    sum_2_d_2 <= sum_2_d_1;
  end

  always @(posedge aclk) begin  // stage 5
    sum_d_3 <= sum_d_2;
    sum_2_d_3 <= sum_2_d_2;
  end

  always @(posedge aclk) begin  // stage 6
    sum_d_4 <= sum_d_3;
    sum_2_d_4 <= sum_2_d_3;
  end

  always @(posedge aclk) begin  // stage 7
    sum_d_5 <= sum_d_4;
    sum_2_d_5 <= sum_2_d_4;
  end

  always @(posedge aclk) begin  // stage 8
    sum_d_6 <= sum_d_5;
    sum_2_d_6 <= sum_2_d_5;
  end

  always @(posedge aclk) begin  // stage 9
    sum_d_7 <= sum_d_6;
    sum_2_d_7 <= sum_2_d_6;
  end

  always @(posedge aclk) begin  // stage 10
    sum_1 <= {{6{x_1[13]}}, x_1} + sum_d_7;
    sum_2_d_8 <= sum_2_d_7;
  end

  always @(posedge aclk) begin  // stage 11
    sum_3 <= {{4{x_3[15]}}, x_3} + sum_2_d_8;
  end
endmodule
