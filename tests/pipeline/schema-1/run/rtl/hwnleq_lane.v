// One lane: a symbol per clock. Ports *_past bring in what earlier symbols gave out.
module hwnleq_lane (
  input wire aclk,
  input wire [19:0] symbol,
  input wire [19:0] symbols_0_past,
  input wire [19:0] symbols_1_past,
  output wire [21:0] result,
  output wire [9:0] symbols_0_now,
  output wire [9:0] symbols_1_now
);
  wire signed [16:0] net_ch0iq_fc1_out;
  wire signed [16:0] net_ch0iq_fc1_out_1;
  wire signed [15:0] net_ch0iq_fc1_out_2;
  wire [7:0] net_ch0iq_fc1_act_quant_out;
  wire [7:0] net_ch0iq_fc1_act_quant_out_1;
  wire [7:0] net_ch0iq_fc1_act_quant_out_2;
  wire signed [13:0] net_ch0iq_fc2_out;
  wire signed [15:0] net_ch0iq_fc2_out_1;
  wire signed [19:0] soft_sum_out;
  wire signed [19:0] soft_sum_out_1;
  wire signed [7:0] soft_quant_out;
  wire signed [7:0] soft_quant_out_1;
  wire [8:0] slicer_sum_out;
  wire [8:0] slicer_sum_out_1;
  wire signed [8:0] soft_out_out;
  wire signed [8:0] soft_out_out_1;
  wire [1:0] slicer_quant_out;
  wire [1:0] slicer_quant_out_1;
  wire [3:0] decisions_out_out;
  reg signed [8:0] soft_out_out_d;
  reg signed [8:0] soft_out_out_d_1;
  reg signed [8:0] soft_out_out_1_d;

  (* layer = "net_ch0iq_fc1" *) hwnleq_net_ch0iq_fc1 u_net_ch0iq_fc1 (
    .aclk(aclk), .x(symbol[9:0]), .x_1(symbol[19:10]), .x_2(symbols_0_past[9:0]),
    .x_3(symbols_1_past[9:0]), .x_4(symbols_0_past[19:10]), .x_5(symbols_1_past[19:10]),
    .y(net_ch0iq_fc1_out), .y_1(net_ch0iq_fc1_out_1), .y_2(net_ch0iq_fc1_out_2)
  );
  (* layer = "net_ch0iq_fc1_act_quant" *) hwnleq_net_ch0iq_fc1_act_quant u_net_ch0iq_fc1_act_quant (
    .aclk(aclk), .x(net_ch0iq_fc1_out), .x_1(net_ch0iq_fc1_out_1), .x_2(net_ch0iq_fc1_out_2),
    .y(net_ch0iq_fc1_act_quant_out), .y_1(net_ch0iq_fc1_act_quant_out_1),
    .y_2(net_ch0iq_fc1_act_quant_out_2)
  );
  (* layer = "net_ch0iq_fc2" *) hwnleq_net_ch0iq_fc2 u_net_ch0iq_fc2 (
    .aclk(aclk), .x(net_ch0iq_fc1_act_quant_out), .x_1(net_ch0iq_fc1_act_quant_out_1),
    .x_2(net_ch0iq_fc1_act_quant_out_2), .y(net_ch0iq_fc2_out), .y_1(net_ch0iq_fc2_out_1)
  );
  (* layer = "soft_sum" *) hwnleq_soft_sum u_soft_sum (
    .aclk(aclk), .x(symbols_0_past[9:0]), .x_1(net_ch0iq_fc2_out), .x_2(symbols_1_past[9:0]),
    .x_3(net_ch0iq_fc2_out_1), .y(soft_sum_out), .y_1(soft_sum_out_1)
  );
  (* layer = "soft_quant" *) hwnleq_soft_quant u_soft_quant (
    .aclk(aclk), .x(soft_sum_out), .x_1(soft_sum_out_1), .y(soft_quant_out),
    .y_1(soft_quant_out_1)
  );
  (* layer = "slicer_sum" *) hwnleq_slicer_sum u_slicer_sum (
    .aclk(aclk), .x(soft_quant_out), .x_1(soft_quant_out_1), .y(slicer_sum_out),
    .y_1(slicer_sum_out_1)
  );
  (* layer = "soft_out" *) hwnleq_soft_out u_soft_out (
    .aclk(aclk), .x(soft_quant_out), .x_1(soft_quant_out_1), .y(soft_out_out),
    .y_1(soft_out_out_1)
  );
  (* layer = "slicer_quant" *) hwnleq_slicer_quant u_slicer_quant (
    .x(slicer_sum_out), .x_1(slicer_sum_out_1), .y(slicer_quant_out), .y_1(slicer_quant_out_1)
  );
  (* layer = "decisions_out" *) hwnleq_decisions_out u_decisions_out (
    .aclk(aclk), .x(slicer_quant_out), .x_1(slicer_quant_out_1), .y(decisions_out_out)
  );
  assign result = {decisions_out_out, soft_out_out_1_d, soft_out_out_d_1};
  assign symbols_0_now = symbol[9:0];
  assign symbols_1_now = symbol[19:10];

  always @(posedge aclk) begin  // stage 1
    soft_out_out_d <= soft_out_out;
  end

  always @(posedge aclk) begin  // stage 2
    soft_out_out_d_1 <= soft_out_out_d;
    soft_out_out_1_d <= soft_out_out_1;
  end
endmodule
