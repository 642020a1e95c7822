"""FPGA parts, resource vectors and the fit rule."""
