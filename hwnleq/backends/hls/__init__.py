"""The hls4ml project and its C-simulation."""
