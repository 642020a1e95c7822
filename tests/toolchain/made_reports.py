"""Small reports in the vendors' layouts, with figures of the tests' choosing."""


def box(*groups, indent=""):
    """A boxed table; each group of rows is closed by a rule."""
    rows = [[str(cell) for cell in row] for group in groups for row in group]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = indent + "+" + "+".join("-" * (width + 1) for width in widths) + "+"
    lines = [rule]
    for group in groups:
        for row in group:
            cells = (str(cell).ljust(width + 1) for cell, width in zip(row, widths, strict=True))
            lines.append(indent + "|" + "|".join(cells) + "|")
        lines.append(rule)
    return "\n".join(lines) + "\n"


def csynth(top="myproject", dsp=7, lut=900, ii=3, modules=(), clock="5.00 ns"):
    resources = ["BRAM_18K", "DSP", "FF", "LUT", "URAM"]
    instances = [[f"grp_{name}_fu_1", name, 0, count, 1, 1, 0] for name, count in modules]
    return (
        f"== Vitis HLS Report for '{top}'\n* Version: 2023.2 (Build 1)\n"
        "* Target device: xczu28dr-ffvg1517-2-e\n== Performance Estimates\n+ Timing:\n"
        + box([["Clock", "Target", "Estimated"]], [["ap_clk", clock, "3.100 ns"]])
        + "\n+ Latency:\n"
        + box([["min", "max", "min", "max", "Type"]], [[11, 12, ii, ii, "yes"]])
        + "\n== Utilization Estimates\n* Summary:\n"
        + box([["Name", *resources]], [["Total", 2, dsp, 800, lut, 0]])
        + "\n+ Detail:\n* Instance:\n"
        + (box([["Instance", "Module", *resources]], instances) if modules else "N/A\n")
        + "\n* DSP:\nN/A\n== Interface\n"
        + box([["RTL Ports", "Dir"]], [["ap_clk", "in"]])
    )


def vivado_header(state, top):
    stated = f"| Design State : {state}\n" if state else ""
    return (
        "| Tool Version : Vivado v.2024.1 (lin64) Build 1\n"
        f"| Design       : {top}\n| Device       : xczu28dr-ffvg1517-2-e\n{stated}-----\n\n"
    )


def utilization(state="Routed", top="top", dsp=5, names=("CLB LUTs*", "CLB Registers", "DSPs")):
    heading = [["Site Type", "Used", "Available"]]
    return (
        vivado_header(state, top)
        + "Utilization Design Information\n\n"
        + box(heading, [[names[0], 600, 9999], [names[1], 700, 9999]])
        + "\n"
        + box(heading, [["Block RAM Tile", 1.5, 99], [names[2], dsp, 99]])
    )


def timing(clocks, top="top", hold_ns=0.05, pulse_width_ns=1.0, state="Routed"):
    """`clocks` maps names to period and slack; a slack of None is a clock without paths."""

    def section(title, heading, rows):
        lines = [f"{name:<16}" + "".join(f"{cell:>16}" for cell in rest) for name, *rest in rows]
        rule = f"{'-----':<16}" + f"{'-------':>16}" * 3
        return (
            f"-----\n| {title}\n| -----\n-----\n\n{heading}\n{rule}\n" + "\n".join(lines) + "\n\n"
        )

    worst = min(slack for _, slack in clocks.values() if slack is not None)
    periods = [(name, "{0 1}", period, 1000 / period) for name, (period, _) in clocks.items()]
    slacks = [(name, "" if s is None else s, "", -9) for name, (_, s) in clocks.items()]
    return (
        vivado_header(state, top)
        + "Timing Summary Report\n\n"
        + section(
            "Design Timing Summary",
            "WNS(ns) TNS(ns) WHS(ns) WPWS(ns)",
            [(worst, 0, hold_ns, pulse_width_ns)],
        )
        + section("Clock Summary", "Clock Waveform(ns) Period(ns) Frequency(MHz)", periods)
        + section("Intra Clock Table", "Clock WNS(ns) TNS(ns) WPWS(ns)", slacks)
        + "-----\n| Timing Details\n| -----\n-----\n\n"
    )
