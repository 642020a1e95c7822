# make csim    compile the firmware with the vendor's number types and check it against tb_data
#
# It always recompiles, so that every edit counts and no binary from another machine is run.

ifeq ($(origin CXX),default)
CXX := $(if $(shell command -v g++),g++,c++)
endif
# As one unit, so that the number types are compiled once.
SOURCES = -include firmware/hwnleq_hls.cpp hwnleq_hls_test.cpp
# `hwnleq csim --symbols N` also builds the same sources with testbench/fast_types.
STREAMS = 16
FAST_FLAGS = -march=native -funroll-loops -fwrapv -Wno-psabi -DHWNLEQ_STREAMS=$(STREAMS) \
             -Itestbench/fast_types

.PHONY: csim build/csim build/csim-fast clean

csim: build/csim
	build/csim tb_data

build/csim:
	@mkdir -p build
	$(CXX) -std=c++11 -O2 $(CXXFLAGS) -Ifirmware/ap_types $(SOURCES) -o $@

build/csim-fast:
	@mkdir -p build
	$(CXX) -std=c++17 -O2 $(FAST_FLAGS) $(CXXFLAGS) -Ifirmware/ap_types $(SOURCES) -o $@

clean:
	rm -rf build
