// Requantize net_ch0iq_fc1_act_quant (ufixed<8,-2>) of net_ch0iq_fc1 (fixed<17,0>).
module hwnleq_net_ch0iq_fc1_act_quant (
  input wire aclk,
  input wire signed [16:0] x,
  input wire signed [16:0] x_1,
  input wire signed [15:0] x_2,
  output wire [7:0] y,
  output wire [7:0] y_1,
  output wire [7:0] y_2
);
  wire [0:0] round_up;
  wire [0:0] round_up_1;
  wire [0:0] round_up_2;
  reg signed [9:0] rounded;
  reg [7:0] clipped;
  reg signed [9:0] rounded_1;
  reg [7:0] clipped_1;
  reg signed [8:0] rounded_2;
  reg [7:0] clipped_2;

  assign round_up = x[6] && |{x[7], x[5:0]};
  assign round_up_1 = x_1[6] && |{x_1[7], x_1[5:0]};
  assign round_up_2 = x_2[6] && |{x_2[7], x_2[5:0]};
  assign y = clipped;
  assign y_1 = clipped_1;
  assign y_2 = clipped_2;

  always @(posedge aclk) begin  // stage 1
    rounded_1 <= x_1[16:7] + {9'd0, round_up_1};
    rounded_2 <= x_2[15:7] + {8'd0, round_up_2};
  end

  always @(posedge aclk) begin  // stage 2
    rounded <= x[16:7] + {9'd0, round_up};
    clipped_1 <= (!rounded_1[9] && |rounded_1[9:8]) ? 8'd255 : !rounded_1[9] ? rounded_1[7:0] : 8'd0;
    clipped_2 <= !rounded_2[8] ? rounded_2[7:0] : 8'd0;
  end

  always @(posedge aclk) begin  // stage 3
    clipped <= (!rounded[9] && |rounded[9:8]) ? 8'd255 : !rounded[9] ? rounded[7:0] : 8'd0;
  end
endmodule
