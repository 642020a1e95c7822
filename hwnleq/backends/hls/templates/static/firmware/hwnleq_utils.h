// The building blocks around hls4ml's layers. Arrays are [lanes][elements].
//
// Signals are ap_fixed or ap_ufixed with no fraction bits, and stored constants are ap_int or
// ap_uint. Nothing branches on a signal. testbench/fast_types relies on all three.

#ifndef HWNLEQ_UTILS_H_
#define HWNLEQ_UTILS_H_

#include "ap_fixed.h"
#include "ap_int.h"
#include "hwnleq_ports.h"

// A header in weights/ is a plain array definition in synthesis.
#ifdef __SYNTHESIS__
#define HWNLEQ_CONSTANTS(type, name, count) type
#define HWNLEQ_CONSTANTS_END(name)
#define HWNLEQ_PROBE(layer, values)
#else
#include "hwnleq_probes.h"
#endif

namespace hwnleq {

template <int LANES, class From, class To, int SIZE> void copy(From from[][SIZE], To to[][SIZE]) {
    #pragma HLS INLINE
    for (int lane = 0; lane < LANES; lane++) {
        #pragma HLS UNROLL
        for (int i = 0; i < SIZE; i++) {
            #pragma HLS UNROLL
            to[lane][i] = from[lane][i];
        }
    }
}

// y[t] = (x[t], x[t-1], ...). All lanes share one delay line; history[0] is its newest symbol.
template <int LANES, int TAPS, class T, int SIZE, class Result>
void window(T x[][SIZE], T history[][SIZE], Result y[][TAPS * SIZE]) {
    #pragma HLS INLINE
    for (int lane = 0; lane < LANES; lane++) {
        #pragma HLS UNROLL
        for (int tap = 0; tap < TAPS; tap++) {
            #pragma HLS UNROLL
            for (int i = 0; i < SIZE; i++) {
                #pragma HLS UNROLL
                if (tap <= lane) y[lane][tap * SIZE + i] = x[lane - tap][i];
                else y[lane][tap * SIZE + i] = history[tap - lane - 1][i];
            }
        }
    }
    for (int age = 0; age < TAPS - 1; age++) {
        #pragma HLS UNROLL
        for (int i = 0; i < SIZE; i++) {
            #pragma HLS UNROLL
            history[age][i] = y[LANES - 1][age * SIZE + i];
        }
    }
}

// Whether `request` differs from that of the previous call, or from 0 after a reset.
inline bool detect_request(unsigned request) {
    #pragma HLS INLINE
    static unsigned previous = 0;
    #pragma HLS RESET variable=previous
    const bool has_changed = request != previous;
    previous = request;
    return has_changed;
}

inline unsigned count_loads(bool load) {
    #pragma HLS INLINE
    static unsigned count = 0;
    #pragma HLS RESET variable=count
    return count += load;
}

template <class T> T choose(bool condition, T if_true, T if_false) {
    #pragma HLS INLINE
    return condition ? if_true : if_false;
}

template <class Result, class Entry, class Index> Result look_up(Entry table[], Index index) {
    #pragma HLS INLINE
    return table[index.to_int()];
}

// The integer that has the bits of x, whose last bit is worth 2^n for some n >= 0.
template <class T> ap_fixed<T::width + 1, T::width + 1> code_of(T x) {
    #pragma HLS INLINE
    const ap_fixed<T::iwidth + 1, T::iwidth + 1> whole = x;
    return whole >> (T::iwidth - T::width);
}

template <class Result, long long LOW, long long HIGH, class T> Result clip(T x) {
    #pragma HLS INLINE
    return choose(x < LOW, Result(LOW), choose(x > HIGH, Result(HIGH), Result(x)));
}

template <int STEPS, class Count, class T, class Step>
Count steps_reached(T x, Step thresholds[], int row) {
    #pragma HLS INLINE
    Count reached = 0;
    for (int step = 0; step < STEPS; step++) {
        #pragma HLS UNROLL
        reached += x >= thresholds[row * STEPS + step];
    }
    return reached;
}

template <class T, class Place> struct winner {
    T value;
    Place place;
};

// The greatest of COUNT values, and the first among equals, through a balanced tree.
template <int COUNT, class Place> struct tournament {
    template <class T> static winner<T, Place> play(T x[], int start, int first = 0) {
        #pragma HLS INLINE
        const winner<T, Place> left = tournament<COUNT / 2, Place>::play(x, start, first);
        const winner<T, Place> right =
            tournament<COUNT - COUNT / 2, Place>::play(x, start, first + COUNT / 2);
        winner<T, Place> best;
        best.value = choose(right.value > left.value, right.value, left.value);
        best.place = choose(right.value > left.value, right.place, left.place);
        return best;
    }
};

template <class Place> struct tournament<1, Place> {
    template <class T> static winner<T, Place> play(T x[], int start, int first = 0) {
        #pragma HLS INLINE
        winner<T, Place> only;
        only.value = x[start + first];
        only.place = first;
        return only;
    }
};

} // namespace hwnleq

#endif
