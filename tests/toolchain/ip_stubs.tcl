# Stubs of Vivado's IP packager and IP integrator: runs a script under tclsh, and logs each call.
#
#   tclsh ip_stubs.tcl SCRIPT ARGUMENTS...
#
# calls.tsv gets one line per call. An object's handle is its path, such as core/s_axis/TDATA.
# The environment overrides results: BOARD_VERSION (empty for no board files), PROGRESS and SLACK.

array set results {BOARD_VERSION 1.0 PROGRESS 100% SLACK 0.2}
array set results [array get env]
set calls [open calls.tsv w]
fconfigure $calls -buffering line -encoding utf-8

proc write_empty_file {path} {
    file mkdir [file dirname $path]
    close [open $path w]
}

namespace eval ipx {}
# A command that is not listed here is an error, as it would be in Vivado.
foreach {name body} {
    create_project {set ::project [file join {*}[lrange $args 1 1] [lindex $args 0]]}
    close_project {} update_compile_order {} update_ip_catalog {} set_property {}
    add_files {foreach path [lindex $args end] {file stat $path _; puts $::calls "source\t$path"}}
    current_project {return project} current_fileset {return fileset}
    get_files {lindex $args 0} get_runs {lindex $args 0}
    get_property {
        switch -glob [lindex $args 0] {
            PROGRESS {return $::results(PROGRESS)}
            STATS.W?S {return $::results(SLACK)}
            name - PART_NAME {lindex $args 1}
            default {error "no property [lindex $args 0]"}
        }
    }
    get_board_parts {
        if {$::results(BOARD_VERSION) eq ""} return
        string map [list * $::results(BOARD_VERSION)] [lindex $args end]
    }

    ipx::package_project {} ipx::current_core {return core}
    ipx::remove_all_bus_interface {} ipx::get_memory_maps {} ipx::remove_memory_map {}
    ipx::add_bus_interface {join [lreverse $args] /}
    ipx::add_port_map {join [lreverse $args] /}
    ipx::add_bus_parameter {join [lreverse $args] /}
    ipx::add_memory_map {return map/[lindex $args 0]}
    ipx::add_address_block {join [lreverse $args] /}
    ipx::create_xgui_files {} ipx::update_checksums {} ipx::check_integrity {} ipx::save_core {}

    create_bd_design {set ::design [lindex $args 0]}
    create_bd_cell {} apply_bd_automation {} connect_bd_intf_net {} connect_bd_net {}
    get_bd_cells {lindex $args 0} get_bd_pins {lindex $args 0} get_bd_intf_pins {lindex $args 0}
    assign_bd_address {} validate_bd_design {} save_bd_design {} make_wrapper {} wait_on_run {}
    launch_runs {
        write_empty_file $::project.runs/impl_1/${::design}_wrapper.bit
        write_empty_file $::project.gen/sources_1/bd/$::design/hw_handoff/$::design.hwh
    }
} {
    proc $name {args} "puts \$::calls \[join \[list $name {*}\$args\] \\t\]\n$body"
}

set argv [lassign $argv script]
source $script
