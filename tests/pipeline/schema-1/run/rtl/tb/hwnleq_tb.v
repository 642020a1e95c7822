// The self-checking testbench of hwnleq_top. It is synthesizable, and needs only a clock.
//
// It fills the design with other data and resets it. Then it sends inputs.mem and compares every bit
// with expected.mem: a quarter at full rate, where latency and interval must be as stated, and
// the rest with random gaps and back-pressure, one long stall and one long gap.
module hwnleq_tb (
  input wire aclk,
  output reg done,
  output reg passed
);
  localparam LANES = 1;
  localparam IN_BITS = 32;  // of a symbol
  localparam OUT_BITS = 40;
  localparam WORDS = 1280;
  localparam INTERVAL = 1;
  localparam LATENCY = 17;
  localparam LONG = LATENCY + 33 * INTERVAL;  // cycles that fill or drain the design
  localparam START = LONG + 4;
  localparam FULL_RATE = WORDS / 4;

  // The top bit of each word is 1, so that a missing or short file cannot pass.
  reg [LANES*IN_BITS:0] inputs [0:WORDS-1];
  reg [LANES*OUT_BITS:0] expected [0:WORDS-1];
  initial $readmemh("inputs.mem", inputs);
  initial $readmemh("expected.mem", expected);

  reg [31:0] cycle = 0, sent = 0, received = 0, gap = 0, stall = 0, idle = 0, began = 0;
  reg [31:0] noise = 32'h2545f491;
  reg aresetn = 1'b0, stalled = 1'b0;
  initial done = 1'b0;
  initial passed = 1'b0;

  wire running = cycle > START;
  wire [LANES*IN_BITS:0] word = inputs[running && sent < WORDS ? sent : cycle % 4];
  wire s_valid = running ? sent < WORDS && gap == 0 : aresetn;
  wire m_ready = running && stall == 0;
  wire s_ready, m_valid, m_last;
  wire [LANES*OUT_BITS-1:0] m_data;
  wire [LANES*IN_BITS-1:0] s_data =
    running && s_valid ? word[LANES*IN_BITS-1:0] : ~word[LANES*IN_BITS-1:0];

  hwnleq_top u_top (
    .aclk(aclk), .aresetn(aresetn),
    .s_axis_tvalid(s_valid), .s_axis_tready(s_ready), .s_axis_tdata(s_data),
    .s_axis_tlast(^sent[4:0]),
    .m_axis_tvalid(m_valid), .m_axis_tready(m_ready), .m_axis_tdata(m_data), .m_axis_tlast(m_last)
  );
  wire taken = running && s_valid && s_ready;
  wire given = m_valid && m_ready;

  always @(posedge aclk) begin
    cycle <= cycle + 1;
    aresetn <= cycle != START - 1;
    noise <= noise * 32'd1664525 + 32'd1013904223;
    stalled <= running && m_valid && !m_ready;
    idle <= given || !running ? 0 : idle + 1;
    if (gap != 0) gap <= gap - 1;
    if (stall != 0) stall <= stall - 1;
    if (taken) begin
      sent <= sent + 1;
      if (sent == 0) began <= cycle;
      if (sent == WORDS - FULL_RATE) gap <= LONG;
      else if (sent >= FULL_RATE && noise[31:29] == 0) gap <= INTERVAL + {29'd0, noise[28:26]};
    end
    if (given) begin
      received <= received + 1;
      if (received == FULL_RATE) stall <= 2 * LONG;
      else if (received > FULL_RATE && noise[25:23] == 0) stall <= {29'd0, noise[22:20]};
    end
  end

  // Wide words are touched only when they are valid, which keeps the simulation quick.
  reg [LANES*OUT_BITS-1:0] offered = 0, earlier = 0;
  reg [LANES*OUT_BITS:0] wanted = 0;
  reg was_given = 1'b0, offered_again = 1'b0;
  always @(posedge aclk) begin
    if (m_valid) begin
      offered <= m_data;
      earlier <= offered;
      wanted <= expected[received < WORDS ? received : 0];
    end
    was_given <= given;
    offered_again <= stalled;
  end

  reg [31:0] wrong, wrong_lane;
  integer lane;
  always @* begin
    {wrong, wrong_lane} = 0;
    for (lane = LANES - 1; lane >= 0; lane = lane - 1)
      if (offered[lane*OUT_BITS +: OUT_BITS] !== wanted[lane*OUT_BITS +: OUT_BITS]) begin
        wrong = wrong + 1;
        wrong_lane = lane;
      end
  end

  reg [31:0] mismatches = 0, first_symbol = 0;
  reg [OUT_BITS-1:0] first_found = 0, first_wanted = 0;
  always @(posedge aclk)
    if (was_given) begin
      mismatches <= mismatches + wrong;
      if (mismatches == 0) begin
        first_symbol <= (received - 1) * LANES + wrong_lane;
        first_found <= offered[wrong_lane*OUT_BITS +: OUT_BITS];
        first_wanted <= wanted[wrong_lane*OUT_BITS +: OUT_BITS];
      end
    end

  // At the end, walk through the elements of the first wrong symbol.
  wire finished = received == WORDS && idle > LONG;
  wire [31:0] symbols = received * LANES;
  reg [31:0] element = 0;
  always @(posedge aclk) if (finished) element <= element + 1;
  reg signed [15:0] found_0 = 0;
  always @(posedge aclk)
    if (finished && element < 2)
      found_0 <= first_found[0 + 16*element +: 16];
  reg signed [15:0] wanted_0 = 0;
  always @(posedge aclk)
    if (finished && element < 2)
      wanted_0 <= first_wanted[0 + 16*element +: 16];
  reg [7:0] found_32 = 0;
  always @(posedge aclk)
    if (finished && element < 1)
      found_32 <= first_found[32 + 8*element +: 8];
  reg [7:0] wanted_32 = 0;
  always @(posedge aclk)
    if (finished && element < 1)
      wanted_32 <= first_wanted[32 + 8*element +: 8];

`define HWNLEQ_FAIL(why) \
  begin done <= 1'b1; $display("FAIL: %0d symbols, %0d mismatches: %0s", symbols, mismatches, why); end

  always @(posedge aclk)
    if (running && !done) begin
      if (word[LANES*IN_BITS] !== 1'b1 || was_given && wanted[LANES*OUT_BITS] !== 1'b1)
        `HWNLEQ_FAIL("inputs.mem or expected.mem is short, or not in the current folder")
      else if ((m_valid | !m_valid) !== 1'b1 || (s_ready | !s_ready) !== 1'b1)
        `HWNLEQ_FAIL("TVALID or TREADY is undefined after the reset")
      else if (m_valid && received == sent)
        `HWNLEQ_FAIL("an output came for no input")
      else if (stalled && !m_valid || offered_again && offered !== earlier)
        `HWNLEQ_FAIL("the output changed under back-pressure")
      else if (given && m_last !== ^received[4:0])
        `HWNLEQ_FAIL("TLAST is wrong")
      else if (given && received < FULL_RATE && cycle != began + LATENCY + received * INTERVAL)
        `HWNLEQ_FAIL("the latency or the interval is not as stated")
      else if (received < WORDS && idle > 4 * LONG)
        `HWNLEQ_FAIL("the outputs stopped")
      else if (finished) begin
        if (mismatches == 0) begin
          {done, passed} <= 2'b11;
          $display("PASS: %0d symbols, 0 mismatches", symbols);
        end
        else if (found_0 !== wanted_0) begin
          done <= 1'b1;
          $display("FAIL: %0d symbols, %0d mismatches: soft first differs at symbol %0d, element %0d: %0d, reference %0d",
            symbols, mismatches, first_symbol, element - 1, found_0, wanted_0);
        end
        else if (found_32 !== wanted_32) begin
          done <= 1'b1;
          $display("FAIL: %0d symbols, %0d mismatches: decisions first differs at symbol %0d, element %0d: %0d, reference %0d",
            symbols, mismatches, first_symbol, element - 1, found_32, wanted_32);
        end
      end
    end
endmodule
