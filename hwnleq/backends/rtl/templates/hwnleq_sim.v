// The top module for an event-driven simulator. Run it in this directory, for example:
//
//   iverilog -o sim ../*.v *.v && vvp sim
module hwnleq_sim;
  reg aclk = 1'b0;
  wire done, passed;
  hwnleq_tb u_tb (.aclk(aclk), .done(done), .passed(passed));

  initial forever #1 aclk = !aclk;
  always @(posedge aclk)
    if (done && passed) $finish;
    else if (done) $fatal(1);
endmodule
