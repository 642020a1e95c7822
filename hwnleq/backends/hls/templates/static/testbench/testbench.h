// csim [DIR [FIRST]]       Check the vectors in DIR (tb_data), numbering symbols from FIRST.
// csim --stream IN OUT     Run the firmware on native 64-bit integers, [symbol][element][stream].
//                          This is all that csim-fast does.

#ifndef HWNLEQ_TESTBENCH_H_
#define HWNLEQ_TESTBENCH_H_

#include <fstream>

#include "design.h"
#ifndef HWNLEQ_STREAMS
#include "check.h"
#endif

namespace testbench {

inline int stream(const Design &design, const char *input_path, const char *output_path) {
    std::ifstream in(input_path, std::ios::binary);
    std::ofstream out(output_path, std::ios::binary);
    Values rows(design.lanes * design.inputs);
    const size_t input_bytes = design.inputs * sizeof(Value);
    const size_t output_bytes = design.output_width() * sizeof(Value);
    while (in.read((char *)rows.data(), design.lanes * input_bytes).gcount()) {
        const size_t symbols = in.gcount() / input_bytes;
        out.write((const char *)design.step(rows.data(), symbols).data(), symbols * output_bytes);
    }
    return !(in.eof() && out.flush());
}

inline int run(const Design &design, int argc, char **argv) {
    raise_stack_limit();
    if (argc == 4 && std::string(argv[1]) == "--stream") return stream(design, argv[2], argv[3]);
#ifdef HWNLEQ_STREAMS
    return 2;
#else
    return check(design, argc, argv);
#endif
}

} // namespace testbench

#endif
