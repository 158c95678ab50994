#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/dim.h"

namespace ingot {

// Many dims as one straight line of arithmetic, in which what they share is computed once.
class DimProgram {
 public:
  using Slot = uint32_t;

  Slot add(const Dim& dim);
  Slot size() const { return static_cast<Slot>(values_.size()); }

  // Computes the slots from `first` up to `last`, given those before.
  void evaluate(std::span<const int64_t> symbol_values, Slot first, Slot last);
  // Whether those slots were computed from these values of the symbols that they are first to read.
  bool is_current(std::span<const int64_t> symbol_values, Slot first, Slot last) const;
  int64_t operator[](Slot slot) const { return values_[slot]; }

 private:
  enum class Code : uint8_t { Keep, Add, Multiply, Atom };
  struct Instruction {
    Code code = Code::Keep;
    Dim::Atom::Kind kind = Dim::Atom::Kind::Symbol;
    Slot a = 0;
    Slot b = 0;
  };

  Slot add(const Dim::Atom& atom);
  Slot append(Instruction instruction, int64_t value = 0);

  std::vector<Instruction> code_;
  std::vector<int64_t> values_;
  std::vector<Slot> symbol_slots_;
  std::unordered_map<Dim, Slot, DimHash> dims_;  // also keeps the atoms alive
  std::unordered_map<const Dim::Atom*, Slot> atoms_;
};

}  // namespace ingot
