// Comparing the firmware with stored vectors: outputs as integers, inner layers by digest.

#ifndef HWNLEQ_CHECK_H_
#define HWNLEQ_CHECK_H_

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "design.h"

namespace testbench {

inline Values read_numbers(const std::string &path) {
    std::ifstream file(path.c_str());
    if (!file) throw std::runtime_error("cannot read " + path);
    Values numbers;
    for (long long number; file >> number;) numbers.push_back(number);
    if (!file.eof()) throw std::runtime_error(path + " holds something other than integers");
    return numbers;
}

inline unsigned digest(const Layer &layer, const Value *values, size_t size) {
    unsigned long long sum = 0;
    for (size_t i = 0; i < size; i++)
        if (i >= layer.compared.size() || layer.compared[i] == '1')
            sum += hwnleq::digest_key(i) * values[i];
    return sum >> 32;
}

// Names the first layer that differs in one lane of the latest call, if any does.
inline std::string first_difference(const Design &design, size_t lane, size_t symbol,
                                    const Value *found, const Value *expected,
                                    const Value *digests) {
    const std::string at = " first differs at symbol " + std::to_string(symbol);
    size_t wrong_layer = 0;
    for (; wrong_layer < design.layers.size(); wrong_layer++) {
        const Values &seen = hwnleq::observed::all().layers[wrong_layer];
        const size_t size = seen.size() / design.lanes; // zero in RTL co-simulation
        const Layer &layer = design.layers[wrong_layer];
        if (size && digest(layer, &seen[lane * size], size) != digests[wrong_layer]) break;
    }
    const bool layers_agree = wrong_layer == design.layers.size();
    const std::string layer_text = layers_agree ? "" : design.layers[wrong_layer].name + at;
    for (const Output &output : design.outputs)
        for (size_t i = 0; i < output.size; i++, found++, expected++)
            if (*found != *expected && (layers_agree || output.layer == wrong_layer))
                return (layers_agree ? "output " + output.name + at : layer_text) + ", element " +
                       std::to_string(i) + ": " + std::to_string(*found) + ", reference " +
                       std::to_string(*expected);
    return layer_text;
}

// A changed weight fails the check even if no test symbol exercises it.
inline std::string changed_constants(const Design &design) {
    for (const Constants &expected : design.constants)
        if (hwnleq::observed::all().header_digests[expected.name] != expected.digest)
            return "firmware/weights/" + expected.name + ".h differs from the model";
    return "";
}

struct Verdict {
    size_t symbols;
    size_t mismatches;
    std::string problem;
};

inline Verdict compare(const Design &design, const std::string &folder, size_t first,
                       size_t max_symbols, std::ostream &log) {
    const Values inputs = read_numbers(folder + "/tb_input_features.dat");
    const Values outputs = read_numbers(folder + "/tb_output_predictions.dat");
    const Values digests = read_numbers(folder + "/tb_layer_digests.dat");
    size_t symbols = inputs.size() / design.inputs;
    const size_t width = design.output_width(), layers = design.layers.size();
    if (inputs.size() % design.inputs || outputs.size() != symbols * width ||
        digests.size() != symbols * layers)
        throw std::runtime_error("the test vectors are truncated, or not this design's");
    symbols = std::min(symbols, max_symbols);
    if (symbols == 0) throw std::runtime_error("no symbols were compared");

    hwnleq::observed::all().layers.resize(layers);
    Verdict verdict = {symbols, 0, ""};
    for (size_t start = 0; start < symbols; start += design.lanes) {
        const size_t count = std::min(design.lanes, symbols - start);
        const Values &found = design.step(&inputs[start * design.inputs], count);
        for (size_t lane = 0, symbol = start; lane < count; lane++, symbol++) {
            const Value *row = &found[lane * width];
            const std::string difference =
                first_difference(design, lane, first + symbol, row, &outputs[symbol * width],
                                 &digests[symbol * layers]);
            if (!difference.empty() && !verdict.mismatches++) verdict.problem = difference;
            for (size_t i = 0; i < width; i++) log << row[i] << (i + 1 < width ? ' ' : '\n');
        }
    }
    const std::string changed = changed_constants(design);
    verdict.problem += (verdict.mismatches && !changed.empty() ? "; " : "") + changed;
    return verdict;
}

inline int check(const Design &design, int argc, char **argv) {
    // Vendor tools pass no arguments, and build_prj.tcl compares the logs of their two runs.
    std::ofstream log;
#ifdef RTL_SIM
    if (argc == 1) log.open("tb_data/rtl_cosim_results.log");
#else
    if (argc == 1) log.open("tb_data/csim_results.log");
#endif
    Verdict verdict = {0, 0, ""};
    try {
        const size_t first = argc > 2 ? std::atol(argv[2]) : 0;
        const size_t max_symbols = argc > 1 ? size_t(-1) : design.max_cosim_symbols;
        verdict = compare(design, argc > 1 ? argv[1] : "tb_data", first, max_symbols, log);
    } catch (const std::runtime_error &error) {
        verdict.problem = error.what();
    }
    const bool passed = verdict.problem.empty();
    std::cout << (passed ? "PASS: " : "FAIL: ") << verdict.symbols << " symbols, "
              << verdict.mismatches << " mismatches" << (passed ? "." : ": ") << verdict.problem
              << std::endl;
    return !passed;
}

} // namespace testbench

#endif
