"""Hardware generators for the integer graph: HLS and RTL."""
