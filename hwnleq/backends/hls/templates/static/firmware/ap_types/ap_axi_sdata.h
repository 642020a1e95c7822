// For builds with a plain C++ compiler: hls4ml does not ship the vendor's header of this name.
// Vitis HLS and Vivado HLS do not search this directory, and use their own.

#ifndef HWNLEQ_AP_AXI_SDATA_H_
#define HWNLEQ_AP_AXI_SDATA_H_

#include "ap_int.h"

template <int DATA_BITS, int USER_BITS, int ID_BITS, int DEST_BITS> struct ap_axiu;

template <int DATA_BITS> struct ap_axiu<DATA_BITS, 0, 0, 0> {
    ap_uint<DATA_BITS> data;
    ap_uint<DATA_BITS / 8> keep, strb;
    ap_uint<1> last;
};

#endif
