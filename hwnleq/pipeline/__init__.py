"""Stages, their results, the executor and the run directory."""
