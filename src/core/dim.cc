#include "core/dim.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <unordered_set>

#include "core/checked.h"
#include "core/dim_program.h"

namespace ingot {
namespace {

using Atom = Dim::Atom;
using AtomPtr = std::shared_ptr<const Atom>;
using Kind = Atom::Kind;
using Term = Dim::Term;
using Terms = std::vector<Term>;

constexpr size_t kMaxTerms = 4096;
constexpr size_t kMaxDegree = 64;
constexpr int kMaxDepth = 512;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded));
}

Interval operator+(Interval a, Interval b) {
  const bool no_lo = a.lo == -kUnbounded || b.lo == -kUnbounded;
  const bool no_hi = a.hi == kUnbounded || b.hi == kUnbounded;
  return {no_lo ? -kUnbounded : saturate(__int128{a.lo} + b.lo),
          no_hi ? kUnbounded : saturate(__int128{a.hi} + b.hi)};
}

Interval operator*(Interval a, Interval b) {
  const auto [lo, hi] = std::minmax(
      {__int128{a.lo} * b.lo, __int128{a.lo} * b.hi, __int128{a.hi} * b.lo, __int128{a.hi} * b.hi});
  return {saturate(lo), saturate(hi)};
}

Interval exactly(int64_t value) { return {saturate(value), saturate(value)}; }

Interval quotient_bounds(Interval a, Interval b) {
  if (b.lo < 0) return {-kUnbounded, kUnbounded};
  const int64_t least = std::max<int64_t>(b.lo, 1);
  const int64_t most = std::max(b.hi, least);
  Interval result{a.lo == -kUnbounded ? a.lo : floor_div(a.lo, a.lo < 0 ? least : most),
                  a.hi == kUnbounded ? a.hi : floor_div(a.hi, a.hi < 0 ? most : least)};
  if (b.lo == 0) result = {std::min<int64_t>(result.lo, 0), std::max<int64_t>(result.hi, 0)};
  return result;
}

Interval bounds_of(Kind kind, Interval a, Interval b) {
  switch (kind) {
    case Kind::FloorDiv: return quotient_bounds(a, b);
    case Kind::Min: return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
    case Kind::Max: return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
    default: return {std::min(a.lo, b.lo), std::max(a.hi, b.hi)};
  }
}

std::strong_ordering order(const Dim& a, const Dim& b);

std::strong_ordering order_atoms(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  const auto key = [](const Atom& atom) { return std::tie(atom.kind, atom.symbol.id, atom.hash); };
  if (const auto result = key(*a) <=> key(*b); std::is_neq(result)) return result;
  return std::lexicographical_compare_three_way(a->args.begin(), a->args.end(), b->args.begin(),
                                                b->args.end(), order);
}

bool atom_precedes(const AtomPtr& a, const AtomPtr& b) { return std::is_lt(order_atoms(a, b)); }

// Highest degree first. Multiplying keeps this order, which long division needs.
std::strong_ordering order_monomials(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                b.factors.begin(), b.factors.end(), order_atoms);
}

std::strong_ordering order(const Dim& a, const Dim& b) {
  if (a.constant_term() != b.constant_term()) return a.constant_term() <=> b.constant_term();
  if (a.terms().data() == b.terms().data()) return std::strong_ordering::equal;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto result = order_monomials(x, y);
        return std::is_neq(result) ? result : x.coefficient <=> y.coefficient;
      });
}

// The constant included, as a term with no factors.
Terms all_terms(const Dim& dim) {
  Terms terms(dim.terms().begin(), dim.terms().end());
  if (dim.constant_term() != 0) terms.push_back({dim.constant_term(), {}});
  return terms;
}

const Atom* lone_factor(const Term& term) {
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

// Not null if the dim is one atom of that kind, plus any constant.
const Atom* shifted_atom(const Dim& dim, Kind kind) {
  const Atom* atom = dim.terms().size() == 1 ? lone_factor(dim.terms()[0]) : nullptr;
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

const Atom* as_atom(const Dim& dim, Kind kind) {
  return dim.constant_term() == 0 ? shifted_atom(dim, kind) : nullptr;
}

}  // namespace

struct DimAlgebra {
  static Dim sum_of(Terms terms) {
    std::ranges::sort(terms, [](auto& a, auto& b) { return std::is_lt(order_monomials(a, b)); });
    Dim dim;
    Terms merged;
    for (Term& term : terms) {
      if (term.factors.empty()) {
        dim.constant_ = checked_add(dim.constant_, term.coefficient);
      } else if (!merged.empty() && std::is_eq(order_monomials(merged.back(), term))) {
        merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
      } else {
        merged.push_back(std::move(term));
      }
    }
    std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
    if (merged.empty()) return dim;
    if (merged.size() > kMaxTerms || merged[0].factors.size() > kMaxDegree) too_complex();
    dim.terms_ = std::make_shared<const Terms>(std::move(merged));
    return dim;
  }

  static Dim of(Atom atom) {
    return sum_of({{1, {std::make_shared<const Atom>(std::move(atom))}}});
  }

  static Dim of(Kind kind, std::vector<Dim> args) {
    if (kind != Kind::FloorDiv) {
      std::ranges::sort(args, [](const Dim& a, const Dim& b) { return std::is_lt(order(a, b)); });
      args.erase(std::unique(args.begin(), args.end()), args.end());
    }
    Atom atom{.kind = kind, .bounds = args[0].bounds(), .typical = args[0].typical()};
    atom.hash = static_cast<size_t>(kind);
    for (const Dim& arg : args) {
      if (&arg != args.data()) {
        atom.bounds = bounds_of(kind, atom.bounds, arg.bounds());
        atom.typical = apply(kind, atom.typical, arg.typical());
      }
      atom.hash = mix_hash(atom.hash, arg.hash());
      for (const Term& term : arg.terms()) {
        for (const AtomPtr& factor : term.factors) {
          atom.depth = std::max(atom.depth, factor->depth + 1);
        }
      }
    }
    if (atom.bounds.lo == atom.bounds.hi && std::abs(atom.bounds.lo) != kUnbounded) {
      return atom.bounds.lo;
    }
    if (atom.depth > kMaxDepth) too_complex();
    atom.args = std::move(args);
    return of(std::move(atom));
  }

  [[noreturn]] static void too_complex() {
    throw Unsupported("a size's formula is past the limit of {} terms, degree {} and depth {}",
                      kMaxTerms, kMaxDegree, kMaxDepth);
  }
};

Dim::Dim(Symbol symbol) {
  Atom atom{.bounds = symbol.range, .typical = symbol.typical, .hash = mix_hash(7, symbol.id)};
  atom.symbol = std::move(symbol);
  *this = DimAlgebra::of(std::move(atom));
}

std::optional<int64_t> Dim::known() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

int64_t Dim::value() const {
  if (!is_constant()) throw Unsupported("the size {} must be known when compiling", *this);
  return constant_;
}

const Symbol* Dim::as_symbol() const {
  const Atom* atom = as_atom(*this, Kind::Symbol);
  return atom != nullptr ? &atom->symbol : nullptr;
}

std::span<const Term> Dim::terms() const { return terms_ ? *terms_ : std::span<const Term>(); }

Interval Dim::bounds() const {
  Interval sum = exactly(constant_);
  for (const Term& term : terms()) {
    Interval product = exactly(term.coefficient);
    for (const AtomPtr& factor : term.factors) product = product * factor->bounds;
    sum = sum + product;
  }
  return sum;
}

int64_t Dim::typical() const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      product = saturate(__int128{product} * factor->typical);
    }
    sum = saturate(__int128{sum} + product);
  }
  return sum;
}

int64_t Dim::evaluate(std::span<const int64_t> symbol_values) const {
  if (is_constant()) return constant_;
  DimProgram program;
  const DimProgram::Slot slot = program.add(*this);
  program.evaluate(symbol_values, 0, program.size());
  return program[slot];
}

void Dim::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  std::unordered_set<const Atom*> seen;
  const auto walk = [&](const auto& self, const Dim& dim) -> void {
    for (const Term& term : dim.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (atom->kind == Kind::Symbol) {
          visit(atom->symbol);
        } else if (seen.insert(atom.get()).second) {
          for (const Dim& arg : atom->args) self(self, arg);
        }
      }
    }
  };
  walk(walk, *this);
}

size_t Dim::hash() const {
  size_t hash = constant_;
  for (const Term& term : terms()) {
    hash = mix_hash(hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) hash = mix_hash(hash, factor->hash);
  }
  return hash;
}

bool operator==(const Dim& a, const Dim& b) { return std::is_eq(order(a, b)); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  Terms terms = all_terms(a);
  std::ranges::move(all_terms(b), std::back_inserter(terms));
  return DimAlgebra::sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.terms().size() * b.terms().size() > kMaxTerms) DimAlgebra::too_complex();
  Terms products;
  const Terms others = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : others) {
      Term& product = products.emplace_back(checked_mul(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), atom_precedes);
    }
  }
  return DimAlgebra::sum_of(std::move(products));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

namespace {

std::optional<Dim> exact_quotient(Dim a, const Dim& b) {
  const Term& divisor = b.terms()[0];
  Dim quotient;
  for (size_t steps = a.terms().size() + 8; a != 0; --steps) {
    if (steps == 0 || a.is_constant()) return std::nullopt;
    const Term& lead = a.terms()[0];
    Term part{floor_div(lead.coefficient, divisor.coefficient)};
    if (lead.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(lead.factors, divisor.factors, atom_precedes)) {
      return std::nullopt;
    }
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(part.factors),
                                atom_precedes);
    const Dim next = DimAlgebra::sum_of({part});
    quotient = quotient + next;
    a = a - (next * b);
  }
  return quotient;
}

// Chains of strided layers then give one form for one size, whichever way they were spelled.
Dim divide_by_constant(const Dim& a, int64_t divisor) {
  constexpr int64_t kMostMerged = int64_t{1} << 24;
  const int64_t carried = floor_div(a.constant_term(), divisor);
  Terms whole{{carried, {}}};
  Terms rest;
  int64_t common = divisor;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  Dim outside = DimAlgebra::sum_of(std::move(whole));
  if (rest.empty()) return outside;
  for (Term& term : rest) term.coefficient /= common;
  const int64_t remainder = a.constant_term() % divisor;
  const Dim inside =
      DimAlgebra::sum_of(std::move(rest)) + ((remainder + (remainder < 0 ? divisor : 0)) / common);
  divisor /= common;

  const Atom* inner = shifted_atom(inside, Kind::FloorDiv);
  if (inner != nullptr && inner->args[1].is_constant()) {
    const int64_t first = inner->args[1].value();
    if (first < kMostMerged && divisor < kMostMerged) {
      return outside +
             floor_div(inner->args[0] + (inside.constant_term() * first), first * divisor);
    }
  }
  return outside + DimAlgebra::of(Kind::FloorDiv, {inside, divisor});
}

// `effort` bounds how far this looks into nested minima and maxima.
bool at_most(const Dim& a, const Dim& b, int effort) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (a == b || a.bounds().hi <= b.bounds().lo) return true;
  constexpr int64_t kHuge = int64_t{1} << 60;
  for (const Dim* dim : {&a, &b}) {
    if (dim->constant_term() > kHuge || dim->constant_term() < -kHuge) return false;
  }
  if ((b - a).bounds().lo >= 0) return true;
  if (effort == 0) return false;
  const auto fits = [&](const Dim& x) { return at_most(x + a.constant_term(), b, effort - 1); };
  const auto covers = [&](const Dim& x) { return at_most(a, x + b.constant_term(), effort - 1); };
  const auto any = [](const Atom* atom, const auto& test) {
    return atom != nullptr && std::ranges::any_of(atom->args, test);
  };
  const auto all = [](const Atom* atom, const auto& test) {
    return atom != nullptr && std::ranges::all_of(atom->args, test);
  };
  return any(shifted_atom(a, Kind::Min), fits) || any(shifted_atom(b, Kind::Max), covers) ||
         all(shifted_atom(a, Kind::Max), fits) || all(shifted_atom(b, Kind::Min), covers);
}

// Whether `a` is min(b, c) with c >= 1, as a table of positions cut to a length is.
bool is_capped(const Dim& a, const Dim& b) {
  const Atom* atom = as_atom(a, Kind::Min);
  if (atom == nullptr) return false;
  return (atom->args[0] == b && atom->args[1].bounds().lo >= 1) ||
         (atom->args[1] == b && atom->args[0].bounds().lo >= 1);
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_constant()) {
    if (std::optional<Dim> quotient = exact_quotient(a, b)) return *quotient;
    return DimAlgebra::of(Kind::FloorDiv, {a, b});
  }
  if (a.is_constant()) return floor_div(a.value(), b.value());
  if (b == 0) return 0;
  return b.value() < 0 ? floor_div(-a, -b) : divide_by_constant(a, b.value());
}

Dim ceil_div(const Dim& a, const Dim& b) {
  constexpr int64_t kSafeToAdd = int64_t{1} << 32;
  const Interval range = b.bounds();
  return range.lo > 0 && range.hi < kSafeToAdd ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}

bool always_at_most(const Dim& a, const Dim& b) { return at_most(a, b, 2); }

Dim min(const Dim& a, const Dim& b) {
  if (always_at_most(a, b)) return a;
  return always_at_most(b, a) ? b : DimAlgebra::of(Kind::Min, {a, b});
}

Dim max(const Dim& a, const Dim& b) {
  if (always_at_most(b, a)) return a;
  return always_at_most(a, b) ? b : DimAlgebra::of(Kind::Max, {a, b});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1 || !a.bounds().contains(1) || is_capped(b, a)) return a;
  if (a == 1 || is_capped(a, b)) return b;
  std::vector<Dim> args;
  for (const Dim& dim : {a, b}) {
    const Atom* atom = as_atom(dim, Kind::Broadcast);
    const std::span<const Dim> parts = atom != nullptr ? atom->args : std::span(&dim, 1);
    args.append_range(parts);
  }
  return DimAlgebra::of(Kind::Broadcast, std::move(args));
}

Dim apply(Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Kind::FloorDiv: return floor_div(a, b);
    case Kind::Min: return min(a, b);
    case Kind::Max: return max(a, b);
    default: return broadcast(a, b);
  }
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::FloorDiv: return floor_div(a, b);
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    default: return a == 1 ? b : a;
  }
}

Dim is_less(const Dim& a, const Dim& b) {
  if (always_at_most(b, a)) return 0;
  if (a.bounds().hi < b.bounds().lo || (a.is_constant() && b.is_constant())) return 1;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim select(const Dim& flag, const Dim& if_one, const Dim& if_zero) {
  if (flag.is_constant()) return flag == 0 ? if_zero : if_one;
  return if_zero + (flag * (if_one - if_zero));
}

namespace {

std::string text_of(const Dim& dim, int depth);

std::string text_of(const Atom& atom, int depth) {
  if (atom.kind == Kind::Symbol) return atom.symbol.name;
  if (depth == 0) return "...";
  if (atom.kind == Kind::FloorDiv) {
    const auto operand = [&](const Dim& arg) {
      const std::string text = text_of(arg, depth - 1);
      return arg.is_constant() || arg.as_symbol() != nullptr ? text : "(" + text + ")";
    };
    return fmt::format("floor({}/{})", operand(atom.args[0]), operand(atom.args[1]));
  }
  std::string text = atom.kind == Kind::Broadcast ? "broadcast" : "max";
  if (atom.kind == Kind::Min) text = "min";
  for (const Dim& arg : atom.args) {
    text += (&arg == atom.args.data() ? "(" : ",") + text_of(arg, depth - 1);
  }
  return text + ")";
}

std::string text_of(const Dim& dim, int depth) {
  std::string text;
  for (const Term& term : all_terms(dim)) {
    if (term.coefficient > 0 && !text.empty()) text += "+";
    const bool is_unit = !term.factors.empty() && (term.coefficient == 1 || term.coefficient == -1);
    if (!is_unit) text += std::to_string(term.coefficient);
    if (is_unit && term.coefficient < 0) text += "-";
    for (const AtomPtr& factor : term.factors) {
      if (!is_unit || &factor != term.factors.data()) text += "*";
      text += text_of(*factor, depth);
    }
  }
  return text.empty() ? "0" : text;
}

}  // namespace

std::string format_as(const Dim& dim) { return text_of(dim, 4); }

Dim SymbolTable::add(std::string name, Interval range, int64_t typical) {
  if (range.lo > range.hi) {
    throw InvalidArgument("the range {}..{} of {} is empty", range.lo, range.hi, name);
  }
  const auto id = static_cast<uint32_t>(symbols_.size());
  return symbols_.emplace_back(
      Symbol{id, std::move(name), range, std::clamp(typical, range.lo, range.hi)});
}

}  // namespace ingot
