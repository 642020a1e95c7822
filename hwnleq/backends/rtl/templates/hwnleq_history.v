// A delay line that all lanes share. It is zero after a reset. Values are newest first: `now`
// holds one for each lane, and `line` every value before the newest that some lane reads.
module hwnleq_history #(
  parameter BITS = 8,
  parameter LANES = 1,
  parameter DEPTH = 1  // the maximum delay, in symbols
) (
  input wire aclk,
  input wire aresetn,
  input wire valid,
  input wire [LANES*BITS-1:0] now,
  output wire [(LANES-1+DEPTH)*BITS-1:0] line
);
  reg [DEPTH*BITS-1:0] kept;
  wire [(LANES+DEPTH)*BITS-1:0] values = {kept, now};
  assign line = values[(LANES+DEPTH)*BITS-1:BITS];

  always @(posedge aclk)
    if (!aresetn) kept <= 0;
    else if (valid) kept <= values[DEPTH*BITS-1:0];
endmodule
