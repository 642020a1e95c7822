// What the testbench can see inside the firmware. Synthesis does not read this file.

#ifndef HWNLEQ_PROBES_H_
#define HWNLEQ_PROBES_H_

#include <map>
#include <string>
#include <vector>

// g++ takes minutes over a long list of ap types. So in C-simulation the `name[count] = {...}` of
// a header in weights/ defines plain numbers, which fill the firmware's array at start-up.
#define HWNLEQ_CONSTANTS(type, name, count)                                                        \
    type name[count];                                                                              \
    namespace name##_plain {                                                                       \
    static const double
#define HWNLEQ_CONSTANTS_END(name)                                                                 \
    static const bool loaded = hwnleq::load(#name, name, ::name);                                  \
    }
#define HWNLEQ_PROBE(layer, values) hwnleq::probe<LANES>(layer, values)

namespace hwnleq {

// A 64-bit integer; with the fast types, one for each stream.
typedef decltype(ap_fixed<64, 64>().to_int64()) Value;

inline unsigned long long digest_key(unsigned long long index) {
    const unsigned long long key = (index + 1) * 0x9E3779B97F4A7C15ull;
    return (key ^ key >> 29) * 0xBF58476D1CE4E5B9ull | 1;
}

struct observed {
    std::map<std::string, unsigned> header_digests;
    // For each layer, its values in the latest call. Empty turns the probes off.
    std::vector<std::vector<Value> > layers;

    static observed &all() {
        static observed instance;
        return instance;
    }
};

template <class T, size_t COUNT>
bool load(const char *name, const double (&numbers)[COUNT], T (&array)[COUNT]) {
    unsigned long long sum = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const long long number = numbers[i];
        array[i] = number;
        sum += digest_key(i) * number;
    }
    observed::all().header_digests[name] = sum >> 32;
    return true;
}

template <int LANES, class T, int SIZE> void probe(size_t layer, T values[][SIZE]) {
    if (layer >= observed::all().layers.size()) return;
    std::vector<Value> &seen = observed::all().layers[layer];
    seen.resize(LANES * SIZE);
    for (int i = 0; i < LANES * SIZE; i++) seen[i] = values[i / SIZE][i % SIZE].to_int64();
}

} // namespace hwnleq

#endif
