# Constraints for equalizer_example.v. The period is 1000 / hardware.clock_mhz of the run.
# Leave out create_clock where an MMCM or a data converter of your project already defines it.
create_clock -name clock -period 3.200 [get_ports clock]

# The reset is asynchronous, and equalizer_example.v synchronizes it.
set_false_path -from [get_ports reset]
