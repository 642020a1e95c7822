// Two banks of COUNT coefficients, the first in the lowest bits. Writes go to `shadow`. It is copied
// to `active` as the first word after a switch reaches cycle CYCLE of the pipeline.
module hwnleq_bank #(
  parameter BITS = 8,
  parameter COUNT = 1,
  parameter FIRST_INDEX = 0,
  parameter CYCLE = 0,
  parameter [COUNT*BITS-1:0] RESET_VALUES = 0
) (
  input wire aclk,
  input wire aresetn,
  input wire write,
  input wire [23:0] index,
  input wire [BITS-1:0] data,
  input wire [31:0] elapsed,
  output reg [COUNT*BITS-1:0] active
);
  reg [COUNT*BITS-1:0] shadow;
  reg copy;
  integer k;

  always @(posedge aclk) begin
    if (write)
      for (k = 0; k < COUNT; k = k + 1)
        if ({8'd0, index} == FIRST_INDEX + k) shadow[k*BITS +: BITS] <= data;
    copy <= aresetn && elapsed == CYCLE + 1;
    if (!aresetn) active <= RESET_VALUES;
    else if (copy) active <= shadow;
  end
endmodule
