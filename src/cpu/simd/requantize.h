// How quantised networks end their layers, in one pass over a block of sums.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "cpu/block.h"

namespace ingot::cpu {

// q = uint8(round(x) + zero), and if it adds, uint8(round(other * other_gain + (q * gain + shift))
// + last_zero) for a block of other bytes. The zero points are whole, from 0 to 255.
struct Requantization {
  float zero = 0;
  int64_t other = 0;  // which of the program's inputs it adds, or 0 for none
  float gain = 0;
  float shift = 0;
  float other_gain = 0;
  float last_zero = 0;
};

// If the whole program is one, of its first input. `numbers` has the value of each input that is
// one constant float, and NaN for the others.
std::optional<Requantization> as_requantization(const Program& program,
                                                std::span<const float> numbers);

// All rows are dense.
using RequantizeFunction = void (*)(const Requantization&, const Block& x, const Block& other,
                                    const Block& result, int64_t rows, int64_t columns);
RequantizeFunction requantize_function();

}  // namespace ingot::cpu
