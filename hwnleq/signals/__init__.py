"""Constellations, captures, dataset splits and quality metrics."""
