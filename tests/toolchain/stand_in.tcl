# Stands in for Vitis HLS and Vivado: runs their script under tclsh and records each command.
# Reports are copies of the files in $env(CANNED), where there is one.

proc record {args} {
    set log [open $::env(CANNED)/commands a]
    puts $log $args
    close $log
}

proc deliver {name path} {
    file mkdir [file dirname $path]
    if {[file exists $::env(CANNED)/$name]} {file copy -force $::env(CANNED)/$name $path}
}

proc touch {path} {
    file mkdir [file dirname $path]
    close [open $path w]
}

# A command that is not listed here is an error, as it would be in the tool.
foreach {name body} {
    open_project {
        set ::solution [lindex $args end]/solution1
        file mkdir $::solution
        set project [open [lindex $args end]/hls.app w]
        puts $project {<project><solutions><solution name="solution1"/></solutions></project>}
        close $project
    }
    set_top {set ::top $args}
    add_files {set path [lindex $args [expr {[lindex $args 0] eq "-tb"}]]; file stat $path _}
    open_solution {} set_part {} create_clock {} set_clock_uncertainty {}
    config_array_partition {} config_compile {} config_schedule {} config_dataflow {}
    csim_design {} export_design {}
    csynth_design {
        deliver csynth.rpt $::solution/syn/report/${::top}_csynth.rpt
        touch $::solution/syn/verilog/$::top.v
        touch $::solution/syn/verilog/rom.dat
    }
    cosim_design {
        touch $::solution/sim/verilog/$::top.tcl
        touch $::solution/sim/verilog/run_sim.tcl
        if {[file exists $::env(CANNED)/cosim.log]} {puts [read [open $::env(CANNED)/cosim.log]]}
        deliver cosim.rpt $::solution/sim/report/${::top}_cosim.rpt
    }
    read_verilog {foreach path [lindex $args end] {file stat $path _}}
    read_xdc {source [lindex $args end]}
    get_ports {return $args}
    synth_design {puts "Command: synth_design $args"; set ::is_7_series [string match *xc7* $args]}
    get_sites {
        if {[string match *BUFGCTRL* $args]} {return {BUFGCTRL_X0Y0 BUFGCTRL_X0Y16 BUFGCTRL_X0Y2}}
        if {!$::is_7_series} {return {BUFGCE_X0Y96 BUFGCE_X0Y120 BUFGCE_X0Y100}}
    }
    set_property {}
    opt_design {} place_design {} phys_opt_design {} write_checkpoint {}
    route_design {if {[file exists $::env(CANNED)/hang]} {after 60000}}
    report_utilization {deliver [lindex $args end] [lindex $args end]}
    report_timing_summary {deliver [lindex $args end] [lindex $args end]}
} {
    proc $name {args} "record $name {*}\$args\n$body"
}

record {*}$argv
foreach option {-source -f --tcl} {
    if {[set at [lsearch -exact $argv $option]] >= 0} {set script [lindex $argv $at+1]}
}
if {[set at [lsearch -exact $argv -tclargs]] >= 0} {set argv [lrange $argv $at+1 end]}
source $script
