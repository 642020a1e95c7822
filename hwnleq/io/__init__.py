"""Capture readers and column selection."""
