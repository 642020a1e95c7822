# Package the Verilog files beside this script as Vivado IP, with the VLNV hwnleq:user:hwnleq_top:1.0.
#
#   vivado -mode batch -source package_ip.tcl [-tclargs OUTPUT_DIRECTORY]
#
# The default output directory is ip/, beside this script's directory.
# Not run in Vivado: this script was checked under tclsh only.

# The width of each port that `path` declares, by name.
proc read_port_bits {path} {
    set file [open $path]
    set verilog [read $file]
    close $file
    set declaration {^\s*(?:input|output)\s+(?:wire|reg)\s+(?:\[(\d+):0\]\s+)?(\w+)}
    foreach {- msb name} [regexp -all -inline -line $declaration $verilog] {
        dict set port_bits $name [expr {$msb eq "" ? 1 : $msb + 1}]
    }
    return $port_bits
}

# `port_map` alternates between a logical signal of the bus and a port of the top module.
proc add_interface {core name bus mode port_map} {
    set interface [ipx::add_bus_interface $name $core]
    set_property abstraction_type_vlnv xilinx.com:${bus}_rtl:1.0 $interface
    set_property bus_type_vlnv xilinx.com:${bus}:1.0 $interface
    set_property interface_mode $mode $interface
    foreach {signal port} $port_map {
        set_property physical_name $port [ipx::add_port_map $signal $interface]
    }
    return $interface
}

proc add_axi_interface {core name bus mode signals} {
    foreach signal $signals {lappend port_map [string toupper $signal] ${name}_$signal}
    return [add_interface $core $name interface:$bus $mode $port_map]
}

set rtl_directory [file dirname [file normalize [info script]]]
if {[llength $argv] > 1} {error "Give at most one argument after -tclargs: OUTPUT_DIRECTORY"}
set ip_directory [file normalize [lindex [list {*}$argv [file join $rtl_directory .. ip]] 0]]
set port_bits [read_port_bits [file join $rtl_directory hwnleq_top.v]]

create_project -force hwnleq_packager [file join $ip_directory hwnleq_packager]
add_files -norecurse [lsort [glob -directory $rtl_directory *.v *.vh]]
set_property top hwnleq_top [current_fileset]
update_compile_order -fileset sources_1

ipx::package_project -root_dir $ip_directory -vendor hwnleq -library user -taxonomy /UserIP \
    -import_files -force
set core [ipx::current_core]
set_property display_name "hwnleq equalizer" $core
set_property description "Nonlinear equalizer with AXI4-Stream ports" $core
# The Verilog instantiates no primitive, so it suits every device family.
set_property auto_family_support_level level_2 $core
# With a higher revision, a project that holds an earlier package offers the upgrade.
set_property core_revision [clock seconds] $core

# Replace what the packager inferred, so that the result does not depend on its heuristics.
ipx::remove_all_bus_interface $core
foreach memory_map [ipx::get_memory_maps -of_objects $core] {
    ipx::remove_memory_map [get_property name $memory_map] $core
}

set buses {s_axis m_axis}
add_axi_interface $core s_axis axis slave {tdata tvalid tready tlast}
add_axi_interface $core m_axis axis master {tdata tvalid tready tlast}

# Only a loadable core has the AXI4-Lite port.
if {[dict exists $port_bits s_axi_awaddr]} {
    lappend buses s_axi
    set control [add_axi_interface $core s_axi aximm slave {
        awaddr awvalid awready wdata wstrb wvalid wready bresp bvalid bready
        araddr arvalid arready rdata rresp rvalid rready
    }]
    set registers [ipx::add_address_block reg0 [ipx::add_memory_map s_axi $core]]
    set_property range [expr {1 << [dict get $port_bits s_axi_awaddr]}] $registers
    set_property width [dict get $port_bits s_axi_wdata] $registers
    set_property usage register $registers
    set_property slave_memory_map_ref s_axi $control
}

set reset [add_interface $core aresetn signal:reset slave {RST aresetn}]
set_property value ACTIVE_LOW [ipx::add_bus_parameter POLARITY $reset]
set clock [add_interface $core aclk signal:clock slave {CLK aclk}]
set_property value [join $buses :] [ipx::add_bus_parameter ASSOCIATED_BUSIF $clock]
set_property value aresetn [ipx::add_bus_parameter ASSOCIATED_RESET $clock]

ipx::create_xgui_files $core
ipx::update_checksums $core
ipx::check_integrity $core
ipx::save_core $core
close_project -delete
puts "Packaged the IP in $ip_directory. Add that directory to the project's IP repositories."
