// A size as an integer expression over symbols.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ingot {

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

// Inclusive. kUnbounded and -kUnbounded stand for no bound.
struct Interval {
  int64_t lo = 0;
  int64_t hi = kUnbounded;

  bool contains(int64_t value) const { return (lo == -kUnbounded || lo <= value) && value <= hi; }
  bool operator==(const Interval&) const = default;
};

struct Symbol {
  uint32_t id = 0;  // dense within a model: the index of its value during a run
  std::string name;
  Interval range;
  int64_t typical = 1;  // steers cost models and the memory plan, never results
};

// A polynomial over atoms in canonical form, so that == finds most dims that are always equal.
// != means only "not known to be equal". Constants allocate nothing.
class Dim {
 public:
  struct Atom;
  struct Term {
    int64_t coefficient = 1;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(Symbol symbol);

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> known() const;
  // Throws Unsupported unless the dim is a constant.
  int64_t value() const;
  // Not null if the dim is exactly one symbol.
  const Symbol* as_symbol() const;

  Interval bounds() const;
  int64_t evaluate(std::span<const int64_t> symbol_values) const;
  int64_t typical() const;
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;

  // The dim is the sum of these two.
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;

  size_t hash() const;
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

 private:
  friend struct DimAlgebra;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Dim::Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Min, Max, Broadcast };

  Kind kind = Kind::Symbol;
  Symbol symbol;
  std::vector<Dim> args;  // two; Broadcast may have more, and folds them from the left
  Interval bounds;
  int64_t typical = 0;
  size_t hash = 0;
  int depth = 0;
};

Dim operator-(const Dim& a);
Dim operator-(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);  // 0 where b is 0
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// The size that a and b broadcast to: b where a is 1, and otherwise a.
Dim broadcast(const Dim& a, const Dim& b);
// Applies a kind other than Symbol, to dims or to their values.
Dim apply(Dim::Atom::Kind kind, const Dim& a, const Dim& b);
int64_t apply(Dim::Atom::Kind kind, int64_t a, int64_t b);

// 1 where the relation holds, and 0 elsewhere.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
// `flag` is 0 or 1.
Dim select(const Dim& flag, const Dim& if_one, const Dim& if_zero);

// True only if a <= b for every value of the symbols.
bool always_at_most(const Dim& a, const Dim& b);

std::string format_as(const Dim& dim);

constexpr size_t mix_hash(size_t seed, size_t value) {
  const size_t product = (seed ^ value) * 0x9e3779b97f4a7c15U;
  return (product ^ (product >> 29)) + 1;
}

struct DimHash {
  size_t operator()(const Dim& dim) const { return dim.hash(); }
};

// The symbols of one model, subgraphs included.
class SymbolTable {
 public:
  Dim add(std::string name, Interval range, int64_t typical);
  size_t size() const { return symbols_.size(); }
  const Dim& operator[](size_t id) const { return symbols_[id]; }

 private:
  std::vector<Dim> symbols_;
};

}  // namespace ingot
