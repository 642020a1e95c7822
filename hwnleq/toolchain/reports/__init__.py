"""Readers of the reports that FPGA vendors' tools write."""
