// What quantised networks do between their products, in one pass that keeps it in registers.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/block.h"

namespace ingot::cpu {

// A run of a program's instructions that does some of this, in this order:
//
//   q = uint8(round(x / divisor) + zero), or x if that is bytes
//   q = table[q]
//   q = uint8(round(other * other_gain + (q * gain + shift)) + sum_zero), for bytes `other`
//   (float(q) - real_zero) * real_scale
struct Requantization {
  int64_t instructions = 0;
  // Registers.
  int64_t x = 0;
  std::optional<int64_t> other;

  bool takes_floats = false;
  std::optional<std::array<uint8_t, kTableSize>> table;
  bool gives_floats = false;

  // Inputs of the program that are the same for all elements.
  using Number = std::optional<int64_t>;
  Number divisor;
  Number zero;
  Number gain;
  Number shift;
  Number other_gain;
  Number sum_zero;
  Number real_zero;
  Number real_scale;
};

inline bool is_usual_zero(float zero) { return std::abs(zero) <= 255 && zero == std::trunc(zero); }

// The longest that starts at the instruction `first`, if that rounds, looks up or adds.
std::optional<Requantization> find_requantization(const Program& program, int64_t first,
                                                  std::span<const Input> inputs);

// The arguments are x and any other, with dense rows. Rows of kRequantizedAtOnce or more are quick.
using RequantizeFunction = void (*)(const Requantization&, const Block* program_inputs,
                                    const Block* args, const Block& result, int64_t rows,
                                    int64_t columns);
RequantizeFunction requantize_function();

inline constexpr int64_t kRequantizedAtOnce = 64;

}  // namespace ingot::cpu
