// A FIFO with a registered AXI4-Stream output. It has no full flag: the writer must prevent overflow.
module hwnleq_fifo #(
  parameter BITS = 8,
  parameter ADDRESS_BITS = 2,
  parameter BLOCK = 0  // 1: block RAM, 0: distributed RAM
) (
  input wire aclk,
  input wire aresetn,
  input wire write,
  input wire [BITS-1:0] write_data,
  output reg valid,
  input wire ready,
  output reg [BITS-1:0] data
);
  reg [ADDRESS_BITS-1:0] head, tail;
  wire advance = !valid || ready;
  wire waiting = head != tail;

  always @(posedge aclk) begin
    if (write) tail <= tail + 1'b1;
    if (advance && waiting) head <= head + 1'b1;
    if (advance) valid <= waiting;
    if (!aresetn) begin
      head <= 0;
      tail <= 0;
      valid <= 1'b0;
    end
  end

  // A word that is read while it is written is never marked valid.
  generate if (BLOCK != 0) begin : in_block
    (* ram_style = "block", no_rw_check *) reg [BITS-1:0] words [0:(1<<ADDRESS_BITS)-1];
    always @(posedge aclk) if (write) words[tail] <= write_data;
    always @(posedge aclk) if (advance) data <= words[head];
  end else begin : in_luts
    (* ram_style = "distributed" *) reg [BITS-1:0] words [0:(1<<ADDRESS_BITS)-1];
    always @(posedge aclk) if (write) words[tail] <= write_data;
    always @(posedge aclk) if (advance) data <= words[head];
  end endgenerate
endmodule
