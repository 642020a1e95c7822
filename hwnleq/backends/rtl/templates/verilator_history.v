// For simulation only: hwnleq_history, with its output sampled between two rising clock edges.
// Every output of a hierarchical block counts as a function of every input. This breaks the false
// combinational loops that the delay lines would close around the lanes.
module hwnleq_history #(
  parameter BITS = 8,
  parameter LANES = 1,
  parameter DEPTH = 1
) (
  input wire aclk,
  input wire aresetn,
  input wire valid,
  input wire [LANES*BITS-1:0] now,
  output reg [(LANES-1+DEPTH)*BITS-1:0] line
);
  wire [(LANES-1+DEPTH)*BITS-1:0] settled;
  hwnleq_history_rtl #(.BITS(BITS), .LANES(LANES), .DEPTH(DEPTH)) u_history (
    .aclk(aclk), .aresetn(aresetn), .valid(valid), .now(now), .line(settled)
  );
  always @(negedge aclk) line <= settled;
endmodule
