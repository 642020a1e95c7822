"""`search`: the equalizer that gains most and still fits a part at the symbol rate."""
