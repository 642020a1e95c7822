"""The folded schedule (II > 1): multipliers are time-multiplexed over many cycles."""
