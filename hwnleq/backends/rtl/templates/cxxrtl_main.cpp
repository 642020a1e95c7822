// Clocks the testbench until it is done.
#include <algorithm>
#include <cassert>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

// CXXRTL forces every operator inline, which for a network takes minutes to compile and saves
// seconds. Its header has no switch for that, so empty the attribute once the library has used it.
#define __always_inline__
#include "design.cpp"

int main() {
    auto tb = std::make_unique<cxxrtl_design::p_hwnleq__tb>();
    while (!tb->p_done.get<bool>()) {
        for (bool level : {false, true}) {
            tb->p_aclk.set(level);
            tb->step();
        }
    }
    return !tb->p_passed.get<bool>();
}
