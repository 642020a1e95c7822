// The AXI4-Lite slave of a loadable core. hwnleq_registers.h describes its registers.
//
// A load is the design ID, then every coefficient register in ascending order, then SWITCH. Any
// other sequence leaves the active coefficients unchanged. Every response is OKAY, because an
// error response is a fatal bus error on Zynq.
module hwnleq_control #(
  parameter [31:0] DESIGN_ID = 0,
  parameter ADDRESS_BITS = 12,
  parameter [23:0] REGISTER_COUNT = 1,
  parameter [31:0] LAST_READ_CYCLE = 1  // of any coefficient, from the cycle of `in_valid`
) (
  input wire aclk,
  input wire aresetn,
  input wire [ADDRESS_BITS-1:0] s_axi_awaddr,
  input wire s_axi_awvalid,
  output reg s_axi_awready,
  input wire [31:0] s_axi_wdata,
  input wire [3:0] s_axi_wstrb,
  input wire s_axi_wvalid,
  output wire s_axi_wready,
  output wire [1:0] s_axi_bresp,
  output reg s_axi_bvalid,
  input wire s_axi_bready,
  input wire [ADDRESS_BITS-1:0] s_axi_araddr,
  input wire s_axi_arvalid,
  output reg s_axi_arready,
  output reg [31:0] s_axi_rdata,
  output wire [1:0] s_axi_rresp,
  output reg s_axi_rvalid,
  input wire s_axi_rready,
  input wire in_valid,        // a word enters the core
  output reg write,           // store `data` in the coefficient register `index`
  output reg [23:0] index,
  output reg [31:0] data,
  output reg [31:0] elapsed,  // counts from 1 during a switch; words entering from 3 on use the new set
  output reg [1:0] bank,      // for RAMs: the newest bank, 0 after a reset
  output reg target           // for RAMs: writes go to bank 1 + target
);
  localparam [23:0] ID = 0, STATUS = 1, SWITCH = 2, SWITCH_WORD = 3, WORD_COUNT = 4;
  localparam [23:0] COEFFICIENTS = 64;

  wire [23:0] write_register = {{(26-ADDRESS_BITS){1'b0}}, s_axi_awaddr[ADDRESS_BITS-1:2]};
  wire [23:0] read_register = {{(26-ADDRESS_BITS){1'b0}}, s_axi_araddr[ADDRESS_BITS-1:2]};
  wire unused = &{s_axi_awaddr[1:0], s_axi_araddr[1:0]};
  assign s_axi_wready = s_axi_awready;
  assign s_axi_bresp = 2'b00;
  assign s_axi_rresp = 2'b00;

  reg busy, loading, rejected, loaded, complete;
  reg [23:0] next_register;
  reg [31:0] word_count, switch_word;

  // A write is decoded in the cycle of its handshake, and executed in the next.
  reg decoded, is_id, is_matching, is_coefficient, is_switch;
  always @(posedge aclk) begin
    s_axi_awready <= s_axi_awvalid && s_axi_wvalid && !s_axi_awready && !decoded && !s_axi_bvalid && !busy;
    decoded <= s_axi_awready;
    is_id <= write_register == ID;
    is_matching <= &s_axi_wstrb && s_axi_wdata == DESIGN_ID;
    is_coefficient <= &s_axi_wstrb && loading && !complete && write_register == next_register;
    is_switch <= loading && complete && write_register == SWITCH;
    if (s_axi_awready) begin
      index <= write_register - COEFFICIENTS;
      data <= s_axi_wdata;
    end
    if (s_axi_bready) s_axi_bvalid <= 1'b0;
    if (decoded) s_axi_bvalid <= 1'b1;
    if (!aresetn) {s_axi_awready, decoded, s_axi_bvalid} <= 0;
  end

  always @(posedge aclk) begin
    write <= decoded && is_coefficient;
    complete <= next_register == COEFFICIENTS + REGISTER_COUNT;
    elapsed <= busy ? elapsed + 1 : 0;
    if (elapsed == LAST_READ_CYCLE + 3) busy <= 1'b0;
    if (in_valid) word_count <= word_count + 1;
    if (elapsed == 3) switch_word <= word_count;
    if (decoded) begin
      if (is_id) begin
        {loading, rejected, loaded} <= {is_matching, !is_matching, 1'b0};
        next_register <= COEFFICIENTS;
      end else if (is_coefficient) begin
        next_register <= next_register + 1'b1;
      end else if (is_switch) begin
        {busy, loading, loaded} <= 3'b101;
        {bank, target} <= {target, !target, !target};
      end else begin
        {loading, rejected} <= 2'b01;
      end
    end
    if (!aresetn) begin
      {write, busy, loading, rejected, loaded, bank, target} <= 0;
      {elapsed, word_count, switch_word} <= 0;
    end
  end

  always @(posedge aclk) begin
    s_axi_arready <= s_axi_arvalid && !s_axi_arready && !s_axi_rvalid;
    if (s_axi_rready) s_axi_rvalid <= 1'b0;
    if (s_axi_arready) begin
      s_axi_rvalid <= 1'b1;
      case (read_register)
        ID: s_axi_rdata <= DESIGN_ID;
        STATUS: s_axi_rdata <= {28'd0, loaded, rejected, loading, busy};
        SWITCH_WORD: s_axi_rdata <= switch_word;
        WORD_COUNT: s_axi_rdata <= word_count;
        default: s_axi_rdata <= 0;
      endcase
    end
    if (!aresetn) {s_axi_arready, s_axi_rvalid} <= 0;
  end
endmodule
