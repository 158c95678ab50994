// Map, the copies that views and Concat need, and the primitives that rescale rows.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/rows.h"
#include "harness.h"

namespace ingot::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double clip(double x, double lo, double hi) { return x < lo ? lo : (x > hi ? hi : x); }

double reference(Fn fn, double x, double y) {
  if (std::isnan(x) || (arity(fn) > 1 && std::isnan(y))) return kNan;
  switch (fn) {
    case Fn::Neg: return -x;
    case Fn::Abs: return std::abs(x);
    case Fn::Sign: return x == 0 ? 0 : std::copysign(1, x);
    case Fn::Add: return x + y;
    case Fn::Sub: return x - y;
    case Fn::Mul: return x * y;
    case Fn::Div: return x / y;
    case Fn::Rem: return std::fmod(x, y);
    case Fn::Min: return std::min(x, y);
    case Fn::Max: return std::max(x, y);
    case Fn::Floor: return std::floor(x);
    case Fn::Ceil: return std::ceil(x);
    case Fn::Round: return std::nearbyint(x);
    case Fn::Sqrt: return std::sqrt(x);
    case Fn::Exp: return std::exp(x);
    case Fn::Log: return std::log(x);
    case Fn::Erf: return std::erf(x);
    case Fn::Tanh: return std::tanh(x);
    case Fn::Sigmoid: return logistic(x);
    case Fn::Softplus: return std::log1p(std::exp(x));
    case Fn::Sin: return std::sin(x);
    case Fn::Cos: return std::cos(x);
    case Fn::Asin: return std::asin(x);
    case Fn::Acos: return std::acos(x);
    case Fn::Atan: return std::atan(x);
    case Fn::Gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Fn::GeluTanh:
      return x * logistic(2 * std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)));
    case Fn::Silu: return x * logistic(x);
    case Fn::HardSwish: return x * clip((x / 6) + 0.5, 0, 1);
    default: throw Unsupported("no reference for {}", fn);
  }
}

// A long vector with an awkward tail, whose first elements are given.
Array starting_with(std::initializer_list<double> first, Generator& g) {
  Array x = g.array({2051}, -12, 12);
  std::ranges::copy(first, x.values.begin());
  return x;
}

void expect_unary(Fn fn, const Array& x) {
  SCOPED_TRACE(format_as(fn));
  expect_result(
      {x}, [&](Builder& b, const Values& in) { return b.map(fn, in); },
      tabulate(
          x.dims, [&](Index i) { return reference(fn, x[i], 0); }, x.dtype),
      x.dtype == DType::F64 ? 2e-15 : 1e-6);
}

TEST(Map, UnaryFunctionsOfDoubles) {
  Generator g(7);
  Array x = starting_with({0, -0.0, 2.5, 1e-300, 19, 400, 709, 710, -740, 38999, 1e9, -1e300, kNan,
                           kInfinity, -kInfinity},
                          g);
  x.dtype = DType::F64;
  for (const Fn fn :
       {Fn::Floor, Fn::Ceil, Fn::Round, Fn::Exp, Fn::Tanh, Fn::Sigmoid, Fn::Sin, Fn::Cos}) {
    expect_unary(fn, x);
  }
}

TEST(Map, UnaryFunctionsIncludingSpecialValues) {
  Generator g(1);
  const Array x = starting_with({0, -0.0, 0.5, 2.5, -1.5, 80, -80, kNan, kInfinity, -kInfinity}, g);
  for (const Fn fn : {Fn::Neg, Fn::Abs, Fn::Sign, Fn::Floor, Fn::Ceil, Fn::Round, Fn::Sqrt, Fn::Exp,
                      Fn::Log, Fn::Erf, Fn::Tanh, Fn::Sigmoid, Fn::Softplus, Fn::Sin, Fn::Cos}) {
    expect_unary(fn, x);
  }
}

TEST(Map, LogAndInverseAnglesAtTheEdgesOfTheirDomains) {
  Generator g(4);
  Array x = starting_with({0, -0.0, 8, -8, 4, -4, 8.125, 0x1p-140, -0x1p-140, 0x1p127, -0x1p127,
                           kNan, kInfinity, -kInfinity},
                          g);
  for (double& value : x.values) value /= 8;
  for (const Fn fn : {Fn::Log, Fn::Asin, Fn::Acos, Fn::Atan}) expect_unary(fn, x);
}

TEST(Map, GatedActivations) {
  Generator g(2);
  const Array x = starting_with({0, 3, -3, 100, -100, 0x1p40, -0x1p40, kNan}, g);
  for (const Fn fn : {Fn::Gelu, Fn::GeluTanh, Fn::Silu, Fn::HardSwish}) expect_unary(fn, x);
}

// Has size 1 along some of the axes.
Ints broadcasting_to(Ints dims, Generator& g) {
  for (int64_t& dim : dims) dim = g.coin() ? dim : 1;
  return dims;
}

Ints ending_in(int64_t last, Generator& g) {
  Ints dims = g.dims(g.integer(0, 3), 6);
  dims.push_back(last);
  return dims;
}

TEST(Map, BinaryFunctionsBroadcast) {
  for_each_seed(60, [](Generator& g) {
    const Fn fn = g.pick({Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Min, Fn::Max});
    const DType dtype = g.pick({DType::F32, DType::F32, DType::F64});
    const Ints dims = ending_in(g.size(g.pick({4, 70, 1100})), g);
    Array x = g.array(dims, -4, 4, dtype);
    Array y = g.array(broadcasting_to(dims, g), -4, 4, dtype);
    x.values.back() = kNan;
    if (g.coin()) std::swap(x, y);
    expect_result(
        {x, y}, [&](Builder& b, const Values& in) { return b.map(fn, in); },
        tabulate(dims, [&](Index i) { return reference(fn, x[i], y[i]); }, dtype), 1e-7);
  });
}

// Drawn from `values`.
Array drawn(const Ints& dims, std::initializer_list<double> values, DType dtype, Generator& g) {
  return tabulate(dims, [&](Index) { return g.pick(values); }, dtype);
}

TEST(Map, RemaindersAreExact) {
  Generator g(5);
  const std::initializer_list<double> values{
      0, 3, -6, 0.1F, -0.7F, 0x1p-149, 0x1.fffffep23, 0x1.fffffep-1, 1e30F, kInfinity, kNan};
  const Array x = drawn({2000}, values, DType::F32, g);
  const Array y = drawn({2000}, values, DType::F32, g);
  expect_result(
      {x, y}, [](Builder& b, const Values& in) { return b.map(Fn::Rem, in); },
      tabulate(x.dims, [&](Index i) { return reference(Fn::Rem, x[i], y[i]); }));
}

TEST(Map, IntegerDivisionIsExactAndNeverTraps) {
  Generator g(8);
  for (const DType dtype : {DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::U32}) {
    visit_dtype(dtype, [&]<class T>() {
      const auto most = static_cast<double>(std::numeric_limits<T>::max());
      const double least = std::numeric_limits<T>::lowest();
      const std::initializer_list<double> values{
          0, 1, 3, 7, most, most - 1, least, std::max(least, -1.), std::max(least, -7.)};
      const Array x = drawn({999}, values, dtype, g);
      const Array y = drawn({999}, values, dtype, g);
      for (const Fn fn : {Fn::Div, Fn::Rem}) {
        const auto expected = [&](Index i) -> double {
          const auto a = static_cast<int64_t>(x[i]);
          const auto b = static_cast<int64_t>(y[i]);
          return b == 0 ? 0 : static_cast<T>(fn == Fn::Div ? a / b : a % b);
        };
        expect_result(
            {x, y}, [&](Builder& b, const Values& in) { return b.map(fn, in); },
            tabulate(x.dims, expected, dtype));
      }
    });
  }
}

TEST(Map, ComparesAndSelects) {
  for_each_seed(40, [](Generator& g) {
    const DType dtype = g.pick({DType::F32, DType::I64, DType::I32});
    const Ints dims = ending_in(g.size(70), g);
    const auto draw = [&](const Ints& shape) {
      if (dtype == DType::F32) return drawn(shape, {0, -0.0, 1, -2, kInfinity, kNan}, dtype, g);
      const double large = dtype == DType::I64 ? 0x1p32 : 0x1p30;
      return drawn(shape, {0, 1, -1, large, -large, large + 1}, dtype, g);
    };
    Array x = draw(dims);
    Array y = draw(broadcasting_to(dims, g));
    if (g.coin()) std::swap(x, y);
    const Fn fn = g.pick({Fn::Equal, Fn::Less, Fn::LessEqual});
    const auto holds = [&](Index i) {
      return (fn != Fn::Less && x[i] == y[i]) || (fn != Fn::Equal && x[i] < y[i]);
    };
    expect_result(
        {x, y}, [&](Builder& b, const Values& in) { return b.map(fn, in); },
        tabulate(dims, holds, DType::Bool));
    expect_result(
        {x, y},
        [&](Builder& b, const Values& in) {
          return b.map(Fn::Select, {b.map(fn, in), in[1], in[0]});
        },
        tabulate(dims, [&](Index i) { return holds(i) ? y[i] : x[i]; }, dtype));
    const Array flag = drawn(broadcasting_to(dims, g), {0, 1}, DType::Bool, g);
    expect_result(
        {flag, x, y}, [](Builder& b, const Values& in) { return b.map(Fn::Select, in); },
        tabulate(dims, [&](Index i) { return flag[i] != 0 ? x[i] : y[i]; }, dtype));
  });
}

TEST(Map, ChainsWithSharedValuesAndMixedDtypes) {
  for_each_seed(25, [](Generator& g) {
    const Ints dims = ending_in(g.size(g.pick({20, 700})), g);
    const Array x = g.array(dims, -3, 3);
    const Array y = g.array(broadcasting_to(dims, g));
    const Array n = g.array(broadcasting_to(dims, g), -5, 5, DType::I64);
    const auto build = [](Builder& b, const Values& in) {
      const ValueId sum = b.map(Fn::MulAdd, {in[0], in[1], b.cast(in[2], DType::F32)});
      const ValueId low = b.map(Fn::Clip, {sum, b.scalar(DType::F32, -1), b.scalar(DType::F32, 2)});
      return b.map(Fn::Select,
                   {b.map(Fn::Less, {in[0], in[1]}), low, b.map(Fn::PRelu, {sum, in[1]})});
    };
    const auto expected = [&](Index i) {
      const double sum = (x[i] * y[i]) + n[i];
      return x[i] < y[i] ? clip(sum, -1, 2) : (sum < 0 ? sum * y[i] : sum);
    };
    expect_result({x, y, n}, build, tabulate(dims, expected), 1e-6);
  });
}

TEST(Map, CastsTruncateAndSaturate) {
  Generator g(3);
  Array x = starting_with({kNan, kInfinity, -kInfinity, 0x1p31, -0x1p40, 0, 1500, -1500, 3000}, g);
  for (double& value : x.values) value = static_cast<float>(value * 25);
  for (const DType to :
       {DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::Bool, DType::F64}) {
    const auto expected = [&](Index i) {
      return visit_dtype(to, [&]<class T>() -> double { return convert<T>(x[i]); });
    };
    expect_result(
        {x}, [&](Builder& b, const Values& in) { return b.cast(in[0], to); },
        tabulate(x.dims, expected, to));
  }
}

TEST(Map, CastsToFloat) {
  Generator g(6);
  const Ints dims{3, 77};
  for (const Array& x :
       {g.array(dims, -128, 127, DType::I8), g.array(dims, 0, 255, DType::U8),
        g.array(dims, -32768, 32767, DType::I16), g.array(dims, 0, 65535, DType::U16),
        drawn(dims, {-0x1p31, 0x1p31 - 1, 0x1p24 + 1, -3}, DType::I32, g),
        drawn(dims, {0, 1}, DType::Bool, g)}) {
    expect_result(
        {x}, [](Builder& b, const Values& in) { return b.cast(in[0], DType::F32); },
        tabulate(dims, [&](Index i) { return static_cast<float>(x[i]); }));
  }
}

TEST(Map, QuantisesAndBack) {
  for_each_seed(48, [](Generator& g) {
    const DType dtype = g.pick({DType::I8, DType::U8, DType::I16, DType::U16});
    const Fn scaling = g.pick({Fn::Div, Fn::Mul});
    const bool is_shared = g.integer(0, 3) == 0;
    const Ints dims = ending_in(g.size(70), g);
    Array x = g.array(dims, -200, 200);
    x.values.back() = g.pick({kNan, kInfinity, -kInfinity, 1., 3., 5.});
    const Array scale = drawn(broadcasting_to(dims, g), {0.5, 2}, DType::F32, g);
    const bool has_zero = g.integer(0, 2) != 0;
    const Array zero = drawn(broadcasting_to(dims, g), {0, has_zero ? 127. : 0}, DType::F32, g);
    const auto build = [&](Builder& b, const Values& in) {
      const ValueId whole = b.map(Fn::Round, {b.map(scaling, {in[0], in[1]})});
      const ValueId back =
          b.cast(b.cast(has_zero ? b.map(Fn::Add, {whole, in[2]}) : whole, dtype), DType::F32);
      const ValueId y = b.map(Fn::Mul, {b.map(Fn::Sub, {back, in[2]}), in[1]});
      return is_shared ? b.map(Fn::Add, {y, whole}) : y;
    };
    const auto expected = [&](Index i) {
      const double whole = std::nearbyint(reference(scaling, x[i], scale[i]));
      const double codes = size_of(dtype) == 1 ? 0x1p8 : 0x1p16;
      const double least = dtype == DType::I8 || dtype == DType::I16 ? -codes / 2 : 0;
      const double code = std::isnan(whole) ? 0 : clip(whole + zero[i], least, least + codes - 1);
      return ((code - zero[i]) * scale[i]) + (is_shared ? whole : 0);
    };
    expect_result({x, scale, zero}, build, tabulate(dims, expected));
  });
}

// Any of the steps that one pass takes on, with numbers that it has no quick way for too.
TEST(Map, Requantises) {
  for_each_seed(60, [](Generator& g) {
    const Ints dims = ending_in(g.size(g.pick({30, 200})), g);
    Array x = g.array(dims, -300, 300);
    x.values.back() = g.pick({kNan, kInfinity, -kInfinity, 1e30, 1., 3.});
    const Array other = g.array(dims, 0, 255, DType::U8);
    const Array table = g.array({kTableSize}, 0, 255, DType::U8);
    const double divisor = g.pick({1, 2});
    const double zero = g.pick({0., 0., 100., 255., -3., 7.75, 1e5});
    const double real_zero = g.pick({zero, zero, 9.});
    const bool looks_up = g.coin();
    const bool adds = g.coin();
    const DType dtype = g.pick({DType::U8, DType::F32});
    const auto build = [&](Builder& b, const Values& in) {
      const auto number = [&](double value) { return b.scalar(DType::F32, value); };
      const auto quantised = [&](ValueId real) {
        return b.cast(b.map(Fn::Add, {b.map(Fn::Round, {real}), number(zero)}), DType::U8);
      };
      ValueId q = quantised(b.map(Fn::Div, {in[0], number(divisor)}));
      const Ints entries(table.values.begin(), table.values.end());
      if (looks_up) q = b.add(Map{{1, {{Fn::Lookup, DType::U8, {0}, entries}}}}, {q});
      const Program sum{5,
                        {{Fn::Cast, DType::F32, {0}},
                         {Fn::MulAdd, DType::F32, {5, 1, 2}},
                         {Fn::Cast, DType::F32, {3}},
                         {Fn::MulAdd, DType::F32, {7, 4, 6}}}};
      if (adds) q = quantised(b.add(Map{sum}, {q, number(0.5), number(-90), in[1], number(0.75)}));
      if (dtype == DType::U8) return q;
      return b.map(Fn::Mul, {b.map(Fn::Sub, {b.cast(q, dtype), number(real_zero)}), number(0.25)});
    };
    const auto quantised = [&](double real) {
      return convert<uint8_t>(std::nearbyint(real) + zero);
    };
    const auto expected = [&](Index i) {
      double q = quantised(x[i] / divisor);
      if (looks_up) q = table.values[static_cast<size_t>(q)];
      if (adds) q = quantised((0.5 * q) - 90 + (0.75 * other[i]));
      return dtype == DType::U8 ? q : (q - real_zero) * 0.25;
    };
    expect_result({x, other}, build, tabulate(dims, expected, dtype));
  });
}

TEST(Map, QuantisesAsADivisionDoesBesideEachTie) {
  for_each_seed(20, [](Generator& g) {
    const auto scale =
        static_cast<float>(std::ldexp(g.array({1}, 1, 2).values[0], g.integer(-70, 70)));
    const Array x = tabulate({256, 5}, [&](Index i) {
      const float tie = (static_cast<float>(i[0]) - 100.5F) * scale;
      return std::bit_cast<float>(static_cast<int32_t>(std::bit_cast<int32_t>(tie) + i[1] - 2));
    });
    const auto build = [&](Builder& b, const Values& in) {
      const ValueId whole =
          b.map(Fn::Round, {b.map(Fn::Div, {in[0], b.scalar(DType::F32, scale)})});
      return b.cast(b.map(Fn::Add, {whole, b.scalar(DType::F32, 100)}), DType::U8);
    };
    const auto expected = [&](Index i) {
      return convert<uint8_t>(std::nearbyint(static_cast<float>(x[i]) / scale) + 100);
    };
    expect_result({x}, build, tabulate(x.dims, expected, DType::U8));
  });
}

DType any_width(Generator& g) {
  return g.pick({DType::F32, DType::F32, DType::U8, DType::I16, DType::I64});
}

TEST(Copy, Transposes) {
  for_each_seed(50, [](Generator& g) {
    Ints dims = ending_in(g.size(70), g);
    dims[g.integer(0, std::ssize(dims) - 1)] = g.size(70);
    const Array x = g.array(dims, 0, 100, any_width(g));
    const Ints order = g.permutation(x.rank());
    const Ints back = inverse_permutation(order);
    expect_result(
        {x}, [&](Builder& b, const Values& in) { return b.transpose(in[0], order); },
        tabulate(permuted(dims, order), [&](Index i) { return x[permuted(i, back)]; }, x.dtype));
  });
}

TEST(Copy, TransposesBytesInOverlappingSquares) {
  for_each_seed(8, [](Generator& g) {
    const Array x = g.array({g.integer(16, 90), g.integer(16, 90)}, 0, 255, DType::U8);
    expect_result(
        {x}, [](Builder& b, const Values& in) { return b.transpose(in[0], {1, 0}); },
        tabulate({x.dims[1], x.dims[0]}, [&](Index i) { return x[{i[1], i[0]}]; }, x.dtype));
  });
}

TEST(Copy, SwapsNeighbours) {
  for_each_seed(12, [](Generator& g) {
    const Array x = g.array({g.size(4), g.size(70), 2});
    const auto build = [](Builder& b, const Values& in) {
      return b.add(Concat{2}, {b.map(Fn::Neg, {b.slice(in[0], 2, 1, 1)}), b.slice(in[0], 2, 0, 1)});
    };
    const auto expected = [&](Index i) { return x[{i[0], i[1], 1 - i[2]}] * ((2 * i[2]) - 1); };
    expect_result({x}, build, tabulate(x.dims, expected));
  });
}

TEST(Copy, InterleavesPlanes) {
  for_each_seed(20, [](Generator& g) {
    const int64_t planes = g.integer(2, 4);
    const Array x = g.array({planes, g.size(200), 1}, 0, 255, g.pick({DType::U8, DType::F32}));
    const auto build = [&](Builder& b, const Values& in) {
      Values parts;
      for (int64_t i = planes - 1; i >= 0; --i) parts.push_back(b.slice(in[0], 0, i, 1));
      return b.add(Concat{2}, parts);
    };
    const auto expected = [&](Index i) { return x[{planes - 1 - i[2], i[1], 0}]; };
    expect_result({x}, build, tabulate({1, x.dims[1], planes}, expected, x.dtype));
  });
}

TEST(Copy, JoinsReversedAndRepeatedParts) {
  for_each_seed(30, [](Generator& g) {
    const Ints dims = ending_in(g.size(200), g);
    const Array x = g.array(dims, 0, 100, any_width(g));
    const Array y = g.array(broadcasting_to(dims, g), 0, 100, x.dtype);
    const int64_t axis = g.integer(0, x.rank() - 1);
    const int64_t last = dims[axis] - 1;
    const int64_t kept = (last / 2) + 1;
    const auto build = [&](Builder& b, const Values& in) {
      return b.add(Concat{axis},
                   {b.slice(in[0], axis, last, kept, -2), b.expand(in[1], to_shape(dims))});
    };
    const auto expected = [&](Ints i) {
      const bool is_first = i[axis] < kept;
      i[axis] = is_first ? last - (2 * i[axis]) : i[axis] - kept;
      return is_first ? x[i] : y[i];
    };
    Ints result = dims;
    result[axis] += kept;
    expect_result({x, y}, build, tabulate(result, expected, x.dtype));
  });
}

Array map_rows(Array x, const std::function<void(std::span<double>)>& change) {
  const size_t length = x.dims.back();
  for (size_t i = 0; i < x.values.size(); i += length) {
    change(std::span(x.values).subspan(i, length));
  }
  return x;
}

TEST(Softmax, MatchesReference) {
  for_each_seed(30, [](Generator& g) {
    const bool log = g.coin();
    const double centre = g.pick({0, 200, -200});
    Array x = g.array(ending_in(g.size(g.pick({20, 300})), g), centre - 8, centre + 8);
    x.values[0] = g.pick({x.values[0], -kInfinity, kNan});
    expect_result({x}, Softmax{log},
                  map_rows(x,
                           [&](std::span<double> row) {
                             double total = 0;
                             for (const double value : row) total += std::exp(value - centre);
                             for (double& value : row) {
                               value -= centre + std::log(total);
                               if (!log) value = std::exp(value);
                             }
                           }),
                  2e-6);
  });
}

TEST(Moments, KeepTheirDigitsBesideALargeMean) {
  for_each_seed(20, [](Generator& g) {
    const Moments op{g.integer(1, 5), 1e-3F};
    const int64_t members = g.size(12);
    const double centre = g.pick({0, 1000});
    const Array x =
        g.array({2, g.size(20), g.size(20), op.groups * members}, centre - 1, centre + 3);
    const auto gain = [&](Index at) {
      std::vector<double> group;
      for_each_index({x.dims[1], x.dims[2], members}, [&](Index i) {
        group.push_back(x[{at[0], i[0], i[1], (at[3] / members * members) + i[2]}]);
      });
      const double mean = std::reduce(group.begin(), group.end()) / group.size();
      double variance = 0;
      for (const double value : group) variance += (value - mean) * (value - mean) / group.size();
      return 1 / std::sqrt(variance + op.epsilon);
    };
    expect_result(
        {x}, [&](Builder& b, const Values& in) { return b.add_node(op, in)[1]; },
        tabulate({2, 1, 1, x.dims[3]}, gain), 5e-5);
  });
}

TEST(Normalize, WithScaleAndShift) {
  for_each_seed(30, [](Generator& g) {
    const Normalize op{1e-3F, g.coin()};
    const Array x = g.array(ending_in(g.size(g.pick({20, 800})), g), -1, 3);
    const Array scale = g.array({x.dims.back()});
    const Array shift = g.array(broadcasting_to(x.dims, g));
    const Array unit = map_rows(x, [&](std::span<double> row) {
      double mean = 0;
      double variance = 0;
      for (const double value : row) mean += op.centred ? value / row.size() : 0;
      for (const double value : row) variance += (value - mean) * (value - mean) / row.size();
      for (double& value : row) value = (value - mean) / std::sqrt(variance + op.epsilon);
    });
    const auto build = [&](Builder& b, const Values& in) {
      return b.map(Fn::Add,
                   {b.map(Fn::Mul, {b.add(op, {in[0]}), b.constant(scale.tensor())}), in[1]});
    };
    expect_result({x, shift}, build,
                  tabulate(x.dims, [&](Index i) { return (unit[i] * scale[i]) + shift[i]; }), 5e-6);
  });
}

}  // namespace
}  // namespace ingot::test
