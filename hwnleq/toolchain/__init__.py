"""External programs: the process runner, compilers, Yosys, vendor tools and their reports."""
