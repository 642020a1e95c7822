"""The RTL back end: scheduling, Verilog generation and simulation."""
