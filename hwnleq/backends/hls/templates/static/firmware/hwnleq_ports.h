// AXI4-Stream ports with TLAST. Arrays are [lanes][elements].

#ifndef HWNLEQ_PORTS_H_
#define HWNLEQ_PORTS_H_

#include "ap_fixed.h"
#include "hls_stream.h"
#ifndef HWNLEQ_STREAMS
#include "ap_axi_sdata.h"
#endif

namespace hwnleq {

// A TDATA of BITS bits holds COUNT words from its LSB up, then zeros. The words are the values
// from index FIRST on, counted through all lanes.
template <class Word, int FIRST, int COUNT, int BITS> struct port {
    static const int count = COUNT;

#ifdef HWNLEQ_STREAMS // testbench/fast_types has no bit ranges
    struct beat {
        Word data[COUNT];
        bool last;
    };
    static void initialize_beat(beat &packed, bool last) { packed.last = last; }
    static Word get_word(beat &packed, int i) { return packed.data[i]; }
    static void set_word(beat &packed, int i, Word word) { packed.data[i] = word; }
#else
    typedef ap_axiu<BITS, 0, 0, 0> beat;

    static void initialize_beat(beat &packed, bool last) {
        #pragma HLS INLINE
        packed.data = 0;
        packed.keep = -1;
        packed.strb = -1;
        packed.last = last;
    }

    static Word get_word(beat &packed, int i) {
        #pragma HLS INLINE
        return ap_int<Word::width>(packed.data.range((i + 1) * Word::width - 1, i * Word::width));
    }

    static void set_word(beat &packed, int i, Word word) {
        #pragma HLS INLINE
        packed.data.range((i + 1) * Word::width - 1, i * Word::width) = word.to_int64();
    }
#endif

    // Returns TLAST.
    template <class T, int SIZE> static bool read_beat(hls::stream<beat> &in, T values[][SIZE]) {
        #pragma HLS INLINE
        beat packed = in.read();
        for (int i = 0; i < COUNT; i++) {
            #pragma HLS UNROLL
            values[(FIRST + i) / SIZE][(FIRST + i) % SIZE] = get_word(packed, i);
        }
        return packed.last;
    }

    template <class T, int SIZE>
    static void write_beat(T values[][SIZE], bool last, hls::stream<beat> &out) {
        #pragma HLS INLINE
        beat packed;
        initialize_beat(packed, last);
        for (int i = 0; i < COUNT; i++) {
            #pragma HLS UNROLL
            set_word(packed, i, values[(FIRST + i) / SIZE][(FIRST + i) % SIZE]);
        }
        out.write(packed);
    }
};

} // namespace hwnleq

#endif
