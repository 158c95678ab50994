#include "core/dim_program.h"

#include <algorithm>
#include <optional>

#include "core/checked.h"

namespace ingot {

DimProgram::Slot DimProgram::add(const Dim& dim) {
  if (const auto found = dims_.find(dim); found != dims_.end()) return found->second;
  std::optional<Slot> sum;
  const auto combine = [&](std::optional<Slot>& into, Code code, Slot slot) {
    into = into ? append({.code = code, .a = *into, .b = slot}) : slot;
  };
  if (dim.is_constant()) {
    sum = append({}, dim.value());
  } else if (dim.constant_term() != 0) {
    sum = add(dim.constant_term());
  }
  for (const Dim::Term& term : dim.terms()) {
    std::optional<Slot> product;
    if (term.coefficient != 1) product = add(term.coefficient);
    for (const auto& factor : term.factors) combine(product, Code::Multiply, add(*factor));
    combine(sum, Code::Add, *product);
  }
  dims_.emplace(dim, *sum);
  return *sum;
}

DimProgram::Slot DimProgram::add(const Dim::Atom& atom) {
  if (const auto found = atoms_.find(&atom); found != atoms_.end()) return found->second;
  if (atom.args.empty()) symbol_slots_.push_back(size());
  Slot slot =
      atom.args.empty() ? append({.code = Code::Atom, .a = atom.symbol.id}) : add(atom.args[0]);
  for (size_t i = 1; i < atom.args.size(); ++i) {
    slot = append({Code::Atom, atom.kind, slot, add(atom.args[i])});
  }
  atoms_.emplace(&atom, slot);
  return slot;
}

DimProgram::Slot DimProgram::append(Instruction instruction, int64_t value) {
  code_.push_back(instruction);
  values_.push_back(value);
  return size() - 1;
}

void DimProgram::evaluate(std::span<const int64_t> symbol_values, Slot first, Slot last) {
  for (Slot slot = first; slot < last; ++slot) {
    const auto [code, kind, a, b] = code_[slot];
    if (code == Code::Add) {
      values_[slot] = checked_add(values_[a], values_[b]);
    } else if (code == Code::Multiply) {
      values_[slot] = checked_mul(values_[a], values_[b]);
    } else if (code == Code::Atom) {
      const bool is_symbol = kind == Dim::Atom::Kind::Symbol;
      values_[slot] = is_symbol ? symbol_values[a] : apply(kind, values_[a], values_[b]);
    }
  }
}

bool DimProgram::is_current(std::span<const int64_t> symbol_values, Slot first, Slot last) const {
  return std::all_of(std::ranges::lower_bound(symbol_slots_, first),
                     std::ranges::lower_bound(symbol_slots_, last),
                     [&](Slot slot) { return values_[slot] == symbol_values[code_[slot].a]; });
}

}  // namespace ingot
