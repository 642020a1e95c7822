"""The hardware behind `hardware.loadable`: register map, coefficient storage and hand-over."""
