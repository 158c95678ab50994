// Properties of symbolic sizes, and of the memory plan that is built on them.
#include <cmath>

#include "core/dim_program.h"
#include "harness.h"
#include "plan/arena.h"

namespace ingot::test {
namespace {

constexpr size_t kTrials = 12;

// A dim beside its values, worked out in plain integers for each assignment of the symbols.
struct Expression {
  Dim dim;
  std::array<int64_t, kTrials> values{};
};

struct Operation {
  Dim (*symbolic)(const Dim&, const Dim&);
  int64_t (*plain)(int64_t, int64_t);
};

using D = const Dim&;
using I = int64_t;
I quotient(I a, I b) { return static_cast<I>(std::floor(static_cast<double>(a) / b)); }

constexpr auto kOperations = std::to_array<Operation>({
    {[](D a, D b) { return a + b; }, [](I a, I b) { return a + b; }},
    {[](D a, D b) { return a - b; }, [](I a, I b) { return a - b; }},
    {[](D a, D b) { return a * b; }, [](I a, I b) { return a * b; }},
    // Divisors are never 0, since a quotient may cancel its divisor without asking.
    {[](D a, D b) { return floor_div(a, 2 * b + 1); },
     [](I a, I b) { return quotient(a, 2 * b + 1); }},
    {[](D a, D b) { return floor_div(a * max(b, 1), max(b, 1)); }, [](I a, I) { return a; }},
    {[](D a, D b) { return floor_div(4 * a + b, 6); },
     [](I a, I b) { return quotient(4 * a + b, 6); }},
    {[](D a, D) { return ceil_div(a, 4); }, [](I a, I) { return -quotient(-a, 4); }},
    {[](D a, D b) { return min(a, b); }, [](I a, I b) { return std::min(a, b); }},
    {[](D a, D b) { return max(a, b); }, [](I a, I b) { return std::max(a, b); }},
    {[](D a, D b) { return is_less(a, b); }, [](I a, I b) -> I { return a < b; }},
    {[](D a, D b) { return is_equal(a, b); }, [](I a, I b) -> I { return a == b; }},
});

class Expressions {
 public:
  explicit Expressions(Generator& g) : g_(&g) {
    for (const Interval range : {Interval{0, kUnbounded}, {1, 9}, {-kUnbounded, kUnbounded}}) {
      symbols_.add(fmt::format("s{}", symbols_.size()), range, 4);
      for (Ints& assignment : assignments) {
        assignment.push_back(g.integer(std::max<I>(range.lo, -6), std::min<I>(range.hi, 12)));
      }
    }
  }

  Expression any(int depth) {
    Expression e;
    if (depth > 0 && g_->integer(0, 4) > 0) {
      const Operation& operation = kOperations.at(g_->integer(0, kOperations.size() - 1));
      const Expression a = any(depth - 1);
      const Expression b = any(depth - 1);
      e.dim = operation.symbolic(a.dim, b.dim);
      std::ranges::transform(a.values, b.values, e.values.begin(), operation.plain);
    } else if (g_->integer(0, 2) == 0) {
      e.dim = g_->integer(-3, 8);
      e.values.fill(e.dim.value());
    } else {
      const int64_t id = g_->integer(0, 2);
      e.dim = symbols_[id];
      for (size_t i = 0; i < kTrials; ++i) e.values[i] = assignments[i][id];
    }
    return e;
  }

  std::array<Ints, kTrials> assignments;

 private:
  Generator* g_;
  SymbolTable symbols_;
};

TEST(Dim, SimplifyingKeepsValuesAndBoundsHold) {
  for_each_seed(5000, [](Generator& g) {
    Expressions expressions(g);
    const Expression e = expressions.any(3);
    DimProgram program;
    const DimProgram::Slot slot = program.add(e.dim);
    for (size_t i = 0; i < kTrials; ++i) {
      const Ints& symbols = expressions.assignments[i];
      program.evaluate(symbols, 0, program.size());
      ASSERT_EQ(e.dim.evaluate(symbols), e.values[i]) << format_as(e.dim) << to_string(symbols);
      ASSERT_EQ(program[slot], e.values[i]) << format_as(e.dim) << to_string(symbols);
      ASSERT_TRUE(e.dim.bounds().contains(e.values[i])) << format_as(e.dim) << to_string(symbols);
    }
  });
}

TEST(Dim, ProvenOrderHolds) {
  int proven = 0;
  for_each_seed(5000, [&](Generator& g) {
    Expressions expressions(g);
    const Expression a = expressions.any(2);
    const Expression b = expressions.any(2);
    if (!always_at_most(a.dim, b.dim)) return;
    ++proven;
    EXPECT_TRUE(std::ranges::equal(a.values, b.values, std::less_equal()))
        << format_as(a.dim) << " <= " << format_as(b.dim);
  });
  EXPECT_GT(proven, 100);
}

TEST(Dim, EqualPolynomialsAreOneValue) {
  for_each_seed(1000, [](Generator& g) {
    Expressions expressions(g);
    const Dim a = expressions.any(2).dim;
    const Dim b = expressions.any(2).dim;
    const Dim c = expressions.any(1).dim;
    const Dim factored = (a + b) * c;
    const Dim expanded = (c * b) + (a * c);
    EXPECT_TRUE(factored == expanded) << format_as(factored) << " and " << format_as(expanded);
    EXPECT_EQ(factored.hash(), expanded.hash());
    EXPECT_TRUE(a + b - a == b) << format_as(a) << " and " << format_as(b);
  });
}

TEST(Dim, OverflowIsAnError) {
  SymbolTable symbols;
  const Dim n = symbols.add("n", {}, 1);
  EXPECT_THROW((n * n * 4).evaluate(Ints{int64_t{1} << 31}), Error);
  EXPECT_THROW(Dim(kUnbounded) + 1, Error);
}

TEST(Arena, LiveBuffersNeverOverlapAndGrowthNeverShrinks) {
  for_each_seed(300, [](Generator& g) {
    std::vector<Lifetime> lives;
    Ints bytes;
    for (uint32_t i = 0, count = g.integer(1, 30); i < count; ++i) {
      const int64_t first = g.integer(0, 20);
      lives.push_back({i, first, first + g.integer(0, 6), g.integer(0, 5000)});
      bytes.push_back(g.coin() ? lives.back().typical_bytes : g.integer(0, 9000));
    }
    const Arena arena(lives);
    Ints offsets(bytes.size());
    const int64_t total = arena.place(bytes, offsets);
    for (const Lifetime& a : lives) {
      const int64_t begin = offsets[a.buffer];
      const int64_t end = begin + bytes[a.buffer];
      ASSERT_TRUE(begin >= 0 && begin % 64 == 0 && end <= total);
      for (const Lifetime& b : std::span(lives).first(a.buffer)) {
        if (a.first > b.last || b.first > a.last) continue;
        ASSERT_LE(std::min(end, offsets[b.buffer] + bytes[b.buffer]),
                  std::max(begin, offsets[b.buffer]));
      }
    }
    bytes[g.integer(0, std::ssize(bytes) - 1)] += g.integer(1, 9000);
    EXPECT_GE(arena.place(bytes, offsets), total);
  });
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> lives(20);
  for (uint32_t i = 0; i < lives.size(); ++i) lives[i] = {i, i, i + 1, 4096};
  Ints offsets(lives.size());
  EXPECT_EQ(Arena(lives).place(Ints(lives.size(), 4096), offsets), 2 * 4096);
}

}  // namespace
}  // namespace ingot::test
