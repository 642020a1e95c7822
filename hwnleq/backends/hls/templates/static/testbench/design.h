// The firmware as the testbench sees it: rows of integers in, rows of integers out.

#ifndef HWNLEQ_DESIGN_H_
#define HWNLEQ_DESIGN_H_

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>
#ifdef __linux__
#include <sys/resource.h>
#endif

namespace testbench {

using hwnleq::Value;
typedef std::vector<Value> Values;

struct Output {
    std::string name;
    size_t size;
    size_t layer;
};

struct Layer {
    std::string name;
    std::string compared; // a 0 or 1 per element; empty for all
};

struct Constants {
    std::string name;
    unsigned digest;
};

struct Design {
    void (*call)(const Value *inputs, Value *outputs);
    size_t lanes;
    size_t max_cosim_symbols; // bounds the cycles that RTL co-simulation takes
    size_t inputs;
    std::vector<Output> outputs;
    std::vector<Layer> layers;
    std::vector<Constants> constants;

    size_t output_width() const {
        size_t width = 0;
        for (const Output &output : outputs) width += output.size;
        return width;
    }

    // One call on up to `lanes` symbols, with a row per symbol in and out.
    const Values &step(const Value *rows, size_t symbols) const {
        static const size_t width = output_width();
        static Values padded(lanes * inputs), by_output(lanes * width), by_symbol(lanes * width);
        std::fill(std::copy(rows, rows + symbols * inputs, padded.begin()), padded.end(), Value());
        call(padded.data(), by_output.data());
        size_t column = 0;
        for (const Output &output : outputs) {
            for (size_t lane = 0; lane < lanes; lane++)
                std::copy_n(&by_output[column * lanes + lane * output.size], output.size,
                            &by_symbol[lane * width + column]);
            column += output.size;
        }
        return by_symbol;
    }
};

// Every layer's values lie on the stack, and a large convolution has millions.
inline void raise_stack_limit() {
#ifdef __linux__
    rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = stack.rlim_max;
    setrlimit(RLIMIT_STACK, &stack);
#endif
}

template <class Port>
void push_beat(hls::stream<typename Port::beat> &port, const Value *&values, bool last) {
    if (!port.empty()) throw std::runtime_error("the firmware left an input unread");
    typename Port::beat packed;
    Port::initialize_beat(packed, last);
    for (int i = 0; i < Port::count; i++) Port::set_word(packed, i, *values++);
    port.write(packed);
}

template <class Port>
void pop_beat(hls::stream<typename Port::beat> &port, Value *&values, bool expected_last) {
    if (port.size() != 1) throw std::runtime_error("a call must put one beat on each output");
    typename Port::beat packed = port.read();
    if (bool(packed.last) != expected_last) throw std::runtime_error("TLAST is wrong");
    for (int i = 0; i < Port::count; i++) *values++ = Port::get_word(packed, i).to_int64();
}

} // namespace testbench

#endif
