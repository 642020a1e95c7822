"""Training under a hardware budget, for `model.fit_to_part`."""
