"""The figures of the three papers, regenerated on the simulated links."""
