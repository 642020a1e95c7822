"""Commands that execute many runs: sweep, search and reproduce."""
