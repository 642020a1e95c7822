// Requantize slicer_quant (ufixed<2,2>) of slicer_sum (ufixed<9,2>).
module hwnleq_slicer_quant (
  input wire [8:0] x,
  input wire [8:0] x_1,
  output wire [1:0] y,
  output wire [1:0] y_1
);
  assign y = x[8:7];
  assign y_1 = x_1[8:7];

  wire unused = &{
    x[6:0], x_1[6:0]
  };
endmodule
