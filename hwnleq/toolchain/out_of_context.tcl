# Synthesize, place and route a design out of context: alone, with no I/O buffers.
#
#   vivado -mode batch -source out_of_context.tcl -tclargs SOURCES TOP CLOCK PART PERIOD_NS
#
# SOURCES is a folder of *.v files and CLOCK is the top module's clock port. Reports and the
# routed checkpoint go to the current folder. Only paths between registers are timed.

if {[llength $argv] != 5} {
    error "Give five arguments after -tclargs: SOURCES TOP CLOCK PART PERIOD_NS"
}
lassign $argv sources top clock part period_ns

# Synthesis is driven by timing only if it reads the clock from a file beforehand.
set constraints [open clock.xdc w]
puts $constraints "[list create_clock -name $clock -period $period_ns] \[[list get_ports $clock]\]"
close $constraints

# hwnleq attributes the reports to this copy of the sources, which takes its name once they exist.
file delete -force .source_snapshot
file mkdir .source_snapshot
file copy -- {*}[glob -directory $sources *.v *.vh] .source_snapshot

read_verilog [lsort [glob -directory $sources *.v]]
read_xdc -mode out_of_context clock.xdc

synth_design -top $top -part $part -mode out_of_context
report_utilization -file utilization_synthesized.rpt

# Without HD.CLK_SRC, out-of-context timing omits clock skew (warning Timing 38-242). Site names
# differ between parts, so query one: BUFGCE in UltraScale, BUFGCTRL in the 7 series.
set buffer_sites [get_sites -quiet -filter {SITE_TYPE == BUFGCE}]
if {[llength $buffer_sites] == 0} {set buffer_sites [get_sites BUFGCTRL_*]}
set buffer_site [lindex [lsort -dictionary $buffer_sites] [expr {[llength $buffer_sites] / 2}]]
set_property HD.CLK_SRC $buffer_site [get_ports $clock]

opt_design
place_design
phys_opt_design
route_design
report_utilization -file utilization_routed.rpt
report_timing_summary -file timing_routed.rpt
file delete -force source_snapshot
file rename .source_snapshot source_snapshot
write_checkpoint -force routed.dcp
