# Build a PYNQ overlay in which AXI DMA streams processor memory through the equalizer and back.
#
#   vivado -mode batch -source block_design.tcl -tclargs RTL_DIRECTORY BOARD [CLOCK_MHZ]
#
# RTL_DIRECTORY is a run's rtl/, and BOARD is a key of `boards` below. One clock drives the whole
# design, at 100 MHz by default. The current directory receives ip/, the Vivado project in project/,
# hwnleq.bit and hwnleq.hwh. Needs Vivado 2020.2 or later, with the board's files installed.
# Not run in Vivado or on a board: this script was checked under tclsh only.

# The board part without its version, and the processing system.
set boards {
    pynq-z2 {tul.com.tw:pynq-z2:part0 processing_system7}
    rfsoc4x2 {realdigital.org:rfsoc4x2:part0 zynq_ultra_ps_e}
    zcu111 {xilinx.com:zcu111:part0 zynq_ultra_ps_e}
}
set processing_systems {
    processing_system7 {
        automation {make_external "FIXED_IO, DDR" apply_board_preset 1 Master Disable Slave Disable}
        settings {PCW_USE_M_AXI_GP0 1 PCW_USE_S_AXI_HP0 1}
        frequency PCW_FPGA0_PERIPHERAL_FREQMHZ
        clock FCLK_CLK0 reset FCLK_RESET0_N
        control M_AXI_GP0 control_clock M_AXI_GP0_ACLK
        memory S_AXI_HP0 memory_clock S_AXI_HP0_ACLK memory_bits 64
    }
    zynq_ultra_ps_e {
        automation {apply_board_preset 1}
        settings {
            PSU__USE__M_AXI_GP0 1 PSU__USE__M_AXI_GP1 0 PSU__USE__M_AXI_GP2 0
            PSU__USE__S_AXI_GP2 1 PSU__FPGA_PL0_ENABLE 1
        }
        frequency PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ
        clock pl_clk0 reset pl_resetn0
        control M_AXI_HPM0_FPD control_clock maxihpm0_fpd_aclk
        memory S_AXI_HP0_FPD memory_clock saxihp0_fpd_aclk memory_bits 128
    }
}
set max_dma_bits 1024

proc configure_cell {name settings} {
    foreach {key value} $settings {lappend properties CONFIG.$key $value}
    set_property -dict $properties [get_bd_cells $name]
}

proc add_cell {name ip {settings {}}} {
    create_bd_cell -type ip -vlnv xilinx.com:ip:$ip $name
    if {[llength $settings]} {configure_cell $name $settings}
}

proc connect_interfaces {master slave} {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

proc connect_pins {driver loads} {
    foreach load $loads {connect_bd_net [get_bd_pins $driver] [get_bd_pins $load]}
}

if {[llength $argv] ni {2 3}} {error "Give after -tclargs: RTL_DIRECTORY BOARD \[CLOCK_MHZ\]"}
lassign [list {*}$argv 100] rtl_directory board clock_mhz
set packager [file join $rtl_directory package_ip.tcl]
if {![file isfile $packager]} {error "$packager does not exist. Give the rtl/ directory of a run."}
if {![dict exists $boards $board]} {
    error "Unknown board \"$board\". Use one of: [join [dict keys $boards] {, }]."
}
if {![string is double -strict $clock_mhz] || $clock_mhz <= 0} {
    error "CLOCK_MHZ must be a positive number, got \"$clock_mhz\"."
}
foreach output {ip project hwnleq.bit hwnleq.hwh} {
    if {[file exists $output]} {error "[file normalize $output] exists. Run in an empty directory."}
}
lassign [dict get $boards $board] board_name ps_ip
set ps [dict get $processing_systems $ps_ip]
set board_part [lindex [get_board_parts -quiet -latest_file_version $board_name:*] end]
if {$board_part eq ""} {error "Vivado has no board part $board_name. Install its board files."}

# This also sets `ip_directory` and `port_bits`.
set argv ip
source $packager
foreach {variable port} {input_bits s_axis_tdata output_bits m_axis_tdata} {
    if {[set $variable [dict get $port_bits $port]] > $max_dma_bits} {
        error "$port has [set $variable] bits, and AXI DMA accepts at most $max_dma_bits.\
            Reduce hardware.outputs or hardware.lanes."
    }
}
set is_loadable [dict exists $port_bits s_axi_awaddr]

create_project hwnleq project -part [get_property PART_NAME [get_board_parts $board_part]]
set_property board_part $board_part [current_project]
set_property ip_repo_paths [list $ip_directory] [current_project]
update_ip_catalog
create_bd_design system

add_cell ps $ps_ip
apply_bd_automation -rule xilinx.com:bd_rule:$ps_ip -config [dict get $ps automation] \
    [get_bd_cells ps]
configure_cell ps [list {*}[dict get $ps settings] [dict get $ps frequency] $clock_mhz]

# hwnleq_driver.py finds the cells `equalizer` and `dma` by name.
create_bd_cell -type ip -vlnv hwnleq:user:hwnleq_top:1.0 equalizer
# Direct register mode, with transfers of up to 64 MiB. No memory port may be narrower than its stream.
add_cell dma axi_dma {
    c_m_axi_s2mm_data_width.VALUE_SRC USER c_s_axis_s2mm_tdata_width.VALUE_SRC USER
}
configure_cell dma [list c_include_sg 0 c_sg_include_stscntrl_strm 0 c_sg_length_width 26 \
    c_m_axi_mm2s_data_width [expr {max($input_bits, [dict get $ps memory_bits])}] \
    c_m_axi_s2mm_data_width [expr {max($output_bits, [dict get $ps memory_bits])}] \
    c_m_axis_mm2s_tdata_width $input_bits c_s_axis_s2mm_tdata_width $output_bits]
add_cell control_bus smartconnect [list NUM_SI 1 NUM_MI [expr {1 + $is_loadable}]]
add_cell memory_bus smartconnect {NUM_SI 2 NUM_MI 1}
add_cell system_reset proc_sys_reset

connect_interfaces dma/M_AXIS_MM2S equalizer/s_axis
connect_interfaces equalizer/m_axis dma/S_AXIS_S2MM
connect_interfaces dma/M_AXI_MM2S memory_bus/S00_AXI
connect_interfaces dma/M_AXI_S2MM memory_bus/S01_AXI
connect_interfaces memory_bus/M00_AXI ps/[dict get $ps memory]
connect_interfaces ps/[dict get $ps control] control_bus/S00_AXI
connect_interfaces control_bus/M00_AXI dma/S_AXI_LITE
if {$is_loadable} {connect_interfaces control_bus/M01_AXI equalizer/s_axi}

connect_pins ps/[dict get $ps clock] [list \
    ps/[dict get $ps control_clock] ps/[dict get $ps memory_clock] system_reset/slowest_sync_clk \
    dma/s_axi_lite_aclk dma/m_axi_mm2s_aclk dma/m_axi_s2mm_aclk \
    control_bus/aclk memory_bus/aclk equalizer/aclk]
connect_pins ps/[dict get $ps reset] system_reset/ext_reset_in
connect_pins system_reset/peripheral_aresetn {
    dma/axi_resetn control_bus/aresetn memory_bus/aresetn equalizer/aresetn
}

assign_bd_address
validate_bd_design
save_bd_design
make_wrapper -files [get_files system.bd] -top -import
set_property top system_wrapper [current_fileset]
update_compile_order -fileset sources_1

launch_runs impl_1 -to_step write_bitstream -jobs 4
wait_on_run impl_1
set implementation [get_runs impl_1]
if {[get_property PROGRESS $implementation] ne "100%"} {
    error "Implementation failed. See the logs in project/hwnleq.runs."
}
foreach slack {WNS WHS} {
    if {[set slack_ns [get_property STATS.$slack $implementation]] < 0} {
        error "Timing is not met at $clock_mhz MHz: $slack is $slack_ns ns. Lower CLOCK_MHZ."
    }
}
file copy project/hwnleq.runs/impl_1/system_wrapper.bit hwnleq.bit
file copy project/hwnleq.gen/sources_1/bd/system/hw_handoff/system.hwh hwnleq.hwh
puts "Wrote hwnleq.bit and hwnleq.hwh."
