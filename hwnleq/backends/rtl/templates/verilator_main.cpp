// Clocks the testbench until it is done. Verilator has no X: the argument +verilator+rand+reset+N
// gives undefined values and uninitialized state all zeros (0), all ones (1) or random bits (2).
#include <memory>

#include "Vhwnleq_tb.h"

int main(int argc, char** argv) {
    Verilated::commandArgs(argc, argv);
    Verilated::randSeed(1);
    auto tb = std::make_unique<Vhwnleq_tb>();
    do {
        for (bool level : {false, true}) {
            tb->aclk = level;
            tb->eval();
        }
    } while (!tb->done);
    return !tb->passed;
}
