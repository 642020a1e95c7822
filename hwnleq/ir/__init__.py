"""The integer graph: operations, analyses, passes and the NumPy interpreter."""
