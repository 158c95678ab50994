// The elementwise functions of float32, the costly ones of float64, and the common casts and
// comparisons, on vectors.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/functions.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// Highway's functions hold within a range. The rare vector that leaves it goes lane by lane.
template <class V, class Exact>
HWY_INLINE V within(float limit, V x, V quick, const Exact& exact) {
  const hn::DFromV<V> d;
  const auto is_inside = hn::Le(hn::Abs(x), hn::Set(d, limit));
  if (HWY_LIKELY(hn::AllTrue(d, is_inside))) return quick;
  hn::TFromV<V> lanes[hn::MaxLanes(d)];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) lane = exact(lane);
  return hn::IfThenElse(is_inside, quick, hn::LoadU(d, lanes));
}

template <Fn kFn, class V>
HWY_INLINE V wave(V x) {
  constexpr float kMostAngle = 39000;
  const hn::DFromV<V> d;
  return within(kMostAngle, x, kFn == Fn::Sin ? hn::Sin(d, x) : hn::Cos(d, x),
                [](auto angle) { return kFn == Fn::Sin ? std::sin(angle) : std::cos(angle); });
}

HWY_INLINE Vector logarithm(Vector x) {
  const Vector edge = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-INFINITY),
                                     hn::IfThenElse(hn::Lt(x, splat(0)), splat(NAN), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, splat(0)), hn::Lt(x, splat(INFINITY))),
                        hn::Log(Floats(), x), edge);
}

HWY_INLINE Vector hard_sigmoid(Vector x, Vector alpha, Vector beta) {
  return at_most(at_least(hn::MulAdd(x, alpha, beta), splat(0)), splat(1));
}

template <class V>
HWY_INLINE V gelu(const V& x) {
  const auto size_up_to = [&](float most) INLINED {
    return each([=](Vector v) INLINED { return at_most(hn::Abs(v), splat(most)); }, x);
  };
#if HWY_TARGET <= HWY_AVX3
  // A vector holds a table, so the tail is a quartic around each multiple of 3/8, and then zero.
  HWY_ALIGN static constexpr float kQuartics[5][kLanes] = {
      {-9.15759883e-05F, -0.00032580283F, -0.000450451567F, -0.000339275168F, -0.000120738092F,
       5.33451675e-05F, 0.000120331293F, 0.000106763131F, 6.5844928e-05F, 3.14947429e-05F,
       1.21906978e-05F, 3.90165724e-06F, 1.04567278e-06F, 2.36601366e-07F, 4.54526941e-08F, 0},
      {0.00354619627F, 0.00279307342F, 0.00115825003F, -0.000482463336F, -0.0014093566F,
       -0.00151324039F, -0.00113218836F, -0.00066099799F, -0.000314177247F, -0.000124146449F,
       -4.12763256e-05F, -1.16353876e-05F, -2.79519872e-06F, -5.743683e-07F, -1.01226199e-07F, 0},
      {-7.09551023e-06F, 0.0098045161F, 0.015879998F, 0.0167596452F, 0.0136601226F, 0.00906863902F,
       0.00502140913F, 0.00234853569F, 0.00093483238F, 0.000318234903F, 9.2956594e-05F,
       2.33537812e-05F, 5.05516209e-06F, 9.44031626e-07F, 1.52249257e-07F, 0},
      {-0.14960292F, -0.139444679F, -0.112926558F, -0.079454504F, -0.0485699475F, -0.0257953312F,
       -0.0119024385F, -0.00477142911F, -0.00166178297F, -0.000502815063F, -0.000132173533F,
       -3.01839664e-05F, -5.9881977e-06F, -1.03203763e-06F, -1.54513074e-07F, 0},
      {0.5F, 0.353830248F, 0.22662735F, 0.130294517F, 0.066807203F, 0.030396359F, 0.0122244712F,
       0.00433244789F, 0.00134989817F, 0.000369078713F, 8.8417466e-05F, 1.85368226e-05F,
       3.39770372e-06F, 5.4405109e-07F, 7.60516841e-08F, 0}};
  const V a = size_up_to(15 * 3.F / 8);
  const V rounded = mul_add(a, 8.F / 3, kRounder);
  const V rest = each([](Vector v, Vector n) INLINED { return hn::MulSub(v, splat(8.F / 3), n); },
                      a, rounded - kRounder);
  const auto term = [&](int i) INLINED {
    return each(
        [&](Vector n) INLINED {
          return Vector{_mm512_permutexvar_ps(_mm512_castps_si512(n.raw), load(kQuartics[i]).raw)};
        },
        rounded);
  };
  V tail = term(0);
  unrolled<4>([&](int i) INLINED { tail = mul_add(tail, rest, term(i + 1)); });
#else
  const V a = size_up_to(kLastNormalTail);
  const V tail = normal_tail(a);
#endif
  return each([](Vector v, Vector size, Vector share)
                  INLINED { return hn::NegMulAdd(size, share, at_least(v, splat(0))); },
              x, a, tail);
}

// The functions that models spend time in, which go a group of vectors at a time.
template <Fn kFn>
struct Long {
  template <class V>
  static HWY_INLINE V of(const V& x) {
    if constexpr (kFn == Fn::Exp) return exp(x);
    if constexpr (kFn == Fn::Tanh) return tanh(x);
    if constexpr (kFn == Fn::Sigmoid) return sigmoid(x);
    if constexpr (kFn == Fn::Gelu) return gelu(x);
    if constexpr (kFn == Fn::Silu) return gated(x, x);
    if constexpr (kFn == Fn::GeluTanh) {  // (1 + tanh(u)) / 2 is sigmoid(2u)
      constexpr float kTwiceRoot = 1.59576912F;
      return gated(x, x * polynomial(x * x, kTwiceRoot, kTwiceRoot * 0.044715F));
    }
  }
};

template <Fn kFn>
HWY_INLINE Vector compute(Vector x, Vector y = Vector(), Vector z = Vector()) {
  const Floats d;
  // clang-format off
  if constexpr (kFn == Fn::Neg) return hn::Neg(x);
  if constexpr (kFn == Fn::Abs) return hn::Abs(x);
  if constexpr (kFn == Fn::Add) return hn::Add(x, y);
  if constexpr (kFn == Fn::Sub) return hn::Sub(x, y);
  if constexpr (kFn == Fn::Mul) return hn::Mul(x, y);
  if constexpr (kFn == Fn::Div) return hn::Div(x, y);
  if constexpr (kFn == Fn::Min) return minimum(x, y);
  if constexpr (kFn == Fn::Max) return maximum(x, y);
  if constexpr (kFn == Fn::PRelu) return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, y), x);
  if constexpr (kFn == Fn::Clip) return minimum(maximum(x, y), z);
  if constexpr (kFn == Fn::Floor) return hn::Floor(x);
  if constexpr (kFn == Fn::Ceil) return hn::Ceil(x);
  if constexpr (kFn == Fn::Round) return hn::Round(x);
  if constexpr (kFn == Fn::Sqrt) return hn::Sqrt(x);
  if constexpr (kFn == Fn::Log) return logarithm(x);
  if constexpr (kFn == Fn::Erf) return erf(x);
  if constexpr (kFn == Fn::Sin || kFn == Fn::Cos) return wave<kFn>(x);
  if constexpr (kFn == Fn::Asin) return hn::Asin(d, x);
  if constexpr (kFn == Fn::Acos) return hn::Acos(d, x);
  if constexpr (kFn == Fn::Atan) return hn::Atan(d, x);
  if constexpr (kFn == Fn::HardSwish) return hn::Mul(x, hard_sigmoid(x, splat(1.F / 6), splat(.5F)));
  if constexpr (kFn == Fn::HardSigmoid) return hard_sigmoid(x, y, z);
  if constexpr (kFn == Fn::MulAdd) return hn::MulAdd(x, y, z);
  // clang-format on
  if constexpr (kFn == Fn::Softplus) {
    return hn::Add(at_least(x, splat(0)), hn::Log1p(d, exp(hn::Neg(hn::Abs(x)))));
  }
}

// A Bool, as a byte of which any but 0 is true.
struct Flag {};

template <class T>
using Held = std::conditional_t<std::is_same_v<T, Flag>, uint8_t, T>;

// Flags are masks of `D`, and other types have as many lanes as it.
template <class T, class D>
HWY_INLINE auto read(D d, const Held<T>* from, int64_t count) {
  const hn::Rebind<Held<T>, D> tag;
  const auto v = count == hn::MaxLanes(d) ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
  if constexpr (std::is_same_v<T, Flag>) {
    const hn::RebindToUnsigned<D> du;
    return hn::RebindMask(d, hn::Ne(hn::PromoteTo(du, v), hn::Zero(du)));
  } else {
    return v;
  }
}

template <class T, class D, class V>
HWY_INLINE void write(D d, V v, Held<T>* to, int64_t count) {
  const hn::Rebind<Held<T>, D> tag;
  if constexpr (std::is_same_v<T, Flag>) {
    const hn::RebindToUnsigned<D> du;
    const auto ones = hn::IfThenElseZero(hn::RebindMask(du, v), hn::Set(du, 1));
    write<uint8_t>(d, hn::TruncateTo(tag, ones), to, count);
  } else {
    store_first(v, to, count);
  }
}

// One row of an argument. A value that the whole row shares is read from a vector of copies, at an
// index that stays 0.
template <class T, class D>
struct Row {
  HWY_INLINE Row(const Block& block, int64_t index, void* copies)
      : first(block.row<Held<T>>(index)), index_mask(-block.column_stride) {
    if (index_mask != 0) return;
    const hn::Rebind<Held<T>, D> tag;
    hn::Store(hn::Set(tag, *first), tag, static_cast<Held<T>*>(copies));
    first = static_cast<Held<T>*>(copies);
  }
  HWY_INLINE auto at(int64_t column, int64_t count) const {
    return read<T>(D(), first + (column & index_mask), count);
  }

  const Held<T>* first;
  int64_t index_mask;
};

template <class Function, class Out, class D, class... Rows>
HWY_INLINE void apply_row(D d, Held<Out>* to, int64_t columns, const Rows&... in) {
  constexpr int64_t kStep = hn::MaxLanes(d);
  int64_t c = 0;
  for (; c + kStep <= columns; c += kStep) {
    write<Out>(d, Function::of(in.at(c, kStep)...), to + c, kStep);
  }
  const int64_t rest = columns % kStep;
  if (rest > 0) write<Out>(d, Function::of(in.at(c, rest)...), to + c, rest);
}

template <class Function, class Out, class... In, size_t... kArg>
HWY_INLINE void apply_rows(const Block* args, Block result, int64_t rows, int64_t columns,
                           std::index_sequence<kArg...> /*arguments*/) {
  using Wide = std::conditional_t<std::is_same_v<Out, double>, double, int64_t>;
  using D = hn::ScalableTag<std::conditional_t<((sizeof(In) == 8) || ...), Wide, float>>;
  HWY_ALIGN std::byte copies[sizeof...(In)][sizeof(Vector)];
  const Block in[] = {args[kArg]...};
  for (int64_t r = 0; r < rows; ++r) {
    apply_row<Function, Out>(D(), result.row<Held<Out>>(r), columns,
                             Row<In, D>(in[kArg], r, copies[kArg])...);
  }
}

template <class Function, class Out, class... In>
void apply(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  apply_rows<Function, Out, In...>(args, result, rows, columns, std::index_sequence_for<In...>());
}

// A group takes a vector from each of its rows. Rows are of whole vectors and come in whole groups.
template <class Function>
void apply_down(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  const Block from = args[0];
  const Block to = result;
  for (int64_t r = 0; r < rows; r += kGroupSize) {
    for (int64_t c = 0; c < columns; c += kLanes) {
      const auto x = load_group<kGroupSize>(from.row<float>(r) + c, from.row_stride);
      store_group(Function::of(x), to.row<float>(r) + c, to.row_stride);
    }
  }
}

// Gives `down` all that it can take, and `plain` the rest.
[[maybe_unused]] HWY_NOINLINE void share_block(BlockFunction down, BlockFunction plain,
                                               const Block& from, const Block& to, int64_t rows,
                                               int64_t columns) {
  if (from.column_stride == 0 || rows * columns < kGroupSize * kLanes)
    return plain(&from, to, rows, columns);
  const auto finish = [&](int64_t row, int64_t count, int64_t column) {
    const Block rest = block_at(from.row<float>(row) + column, from.row_stride);
    if (column != columns)
      plain(&rest, block_at(to.row<float>(row) + column, to.row_stride), count, columns - column);
  };
  const int64_t tall = rows / kGroupSize * kGroupSize;
  if (tall != 0) {
    down(&from, to, tall, columns / kLanes * kLanes);
    finish(0, tall, columns / kLanes * kLanes);
  }
  // Each other row is folded into several.
  const int64_t width = columns / (kGroupSize * kLanes) * kLanes;
  for (int64_t row = tall; row < rows; ++row) {
    const Block folded = block_at(from.row<float>(row), width);
    down(&folded, block_at(to.row<float>(row), width), kGroupSize, width);
    finish(row, 1, kGroupSize * width);
  }
}

template <class Function>
void apply_in_groups(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  constexpr BlockFunction kPlain = apply<Function, float, float>;
  if constexpr (kGroupSize == 1) {
    kPlain(args, result, rows, columns);
  } else {
    share_block(apply_down<Function>, kPlain, args[0], result, rows, columns);
  }
}

template <Fn kFn>
struct Real {
  static HWY_INLINE Vector of(auto... args) { return compute<kFn>(args...); }
};

template <Fn kFn>
struct Precise {
  template <class V>
  static HWY_INLINE V of(V x) {
    constexpr float kMostPower = 700;
    const hn::DFromV<V> d;
    if constexpr (kFn == Fn::Sin || kFn == Fn::Cos) return wave<kFn>(x);
    if constexpr (kFn == Fn::Exp) {
      return within(kMostPower, x, hn::Exp(d, x), [](double y) { return std::exp(y); });
    }
    if constexpr (kFn == Fn::Tanh) return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(d, x));
    if constexpr (kFn == Fn::Sigmoid) {
      return hn::Div(hn::Set(d, 1), hn::Add(hn::Set(d, 1), Precise<Fn::Exp>::of(hn::Neg(x))));
    }
  }
};

// For the corrections of integer products, whose operands are often rows or columns.
template <Fn kFn>
struct Wrapping {
  static HWY_INLINE auto of(auto x, auto y) {
    if constexpr (kFn == Fn::Add) return hn::Add(x, y);
    if constexpr (kFn == Fn::Sub) return hn::Sub(x, y);
  }
};

// Rounds twice, as the two functions do apart.
struct ScaleAndShift {
  static HWY_INLINE Vector of(Vector x, Vector scale, Vector shift) {
    return hn::Add(hn::Mul(x, scale), shift);
  }
};

template <Fn kFn>
struct Comparison {
  static HWY_INLINE auto of(auto x, auto y) {
    if constexpr (kFn == Fn::Equal) return hn::Eq(x, y);
    if constexpr (kFn == Fn::Less) return hn::Lt(x, y);
    if constexpr (kFn == Fn::LessEqual) return hn::Le(x, y);
  }
};

struct Selection {
  static HWY_INLINE auto of(auto condition, auto x, auto y) {
    return hn::IfThenElse(condition, x, y);
  }
};

template <Fn kFn>
struct Choice {
  static HWY_INLINE Vector of(Vector a, Vector b, Vector x, Vector y) {
    return hn::IfThenElse(Comparison<kFn>::of(a, b), x, y);
  }
};

using Integers = hn::RebindToSigned<Floats>;

template <class From>
struct ToFloat {
  static HWY_INLINE Vector of(auto x) {
    if constexpr (std::is_same_v<From, Flag>) {
      return hn::IfThenElseZero(x, splat(1));
    } else if constexpr (std::is_same_v<From, hwy::float16_t>) {
      return hn::PromoteTo(Floats(), x);
    } else if constexpr (sizeof(From) < sizeof(float)) {
      return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), x));
    } else {
      return hn::ConvertTo(Floats(), x);
    }
  }
};

template <class To>
struct FromFloat {
  static HWY_INLINE auto of(Vector x) {
    const hn::Rebind<Held<To>, Floats> tag;
    if constexpr (std::is_same_v<To, Flag>) {
      return hn::Not(hn::Eq(x, splat(0)));
    } else if constexpr (std::is_same_v<To, hwy::float16_t>) {
      return hn::DemoteTo(tag, x);
    } else if constexpr (sizeof(To) < sizeof(float)) {
      using Limits = std::numeric_limits<To>;
      const Vector capped = at_most(x, splat(Limits::max()));
      const Vector inside =
          std::is_signed_v<To>
              ? hn::IfThenZeroElse(hn::IsNaN(x), at_least(capped, splat(Limits::min())))
              : hn::IfThenElseZero(hn::Gt(x, splat(0)), capped);
      const auto whole =
          hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertInRangeTo(Integers(), inside));
      return hn::BitCast(tag,
                         hn::TruncateTo(hn::Rebind<std::make_unsigned_t<To>, Floats>(), whole));
    } else {
      return hn::ConvertTo(tag, hn::IfThenZeroElse(hn::IsNaN(x), x));
    }
  }
};

template <class To>
struct Rounding {
  static HWY_INLINE auto of(Vector x, auto... zero) {
    x = hn::Round(x);
    ((x = hn::Add(x, zero)), ...);
    return FromFloat<To>::of(x);
  }
};

template <Fn kScaling, class To>
struct Quantizing {
  static HWY_INLINE auto of(Vector x, Vector scale, auto... zero) {
    return Rounding<To>::of(compute<kScaling>(x, scale), zero...);
  }
};

template <class From>
struct AddingScaled {
  static HWY_INLINE Vector of(auto x, Vector scale, Vector addend) {
    return hn::MulAdd(ToFloat<From>::of(x), scale, addend);
  }
};

template <class From>
struct Dequantizing {
  static HWY_INLINE Vector of(auto x, Vector scale) { return hn::Mul(ToFloat<From>::of(x), scale); }
  static HWY_INLINE Vector of(auto x, Vector zero, Vector scale) {
    return hn::Mul(hn::Sub(ToFloat<From>::of(x), zero), scale);
  }
};

// Between F32 and `Whole`, in either direction.
template <class Whole>
BlockFunction integer_chain(std::span<const Fn> chain, bool to_float) {
  using enum Fn;
  const auto is = [&](std::initializer_list<Fn> fns) { return std::ranges::equal(chain, fns); };
  if (to_float) {
    if (is({Cast, MulAdd})) return apply<AddingScaled<Whole>, float, Whole, float, float>;
    if (is({Cast, Mul})) return apply<Dequantizing<Whole>, float, Whole, float>;
    return is({Cast, Sub, Mul}) ? apply<Dequantizing<Whole>, float, Whole, float, float> : nullptr;
  }
  if (is({Round, Cast})) return apply<Rounding<Whole>, Whole, float>;
  if (is({Round, Add, Cast})) return apply<Rounding<Whole>, Whole, float, float>;
  if (is({Div, Round, Cast})) return apply<Quantizing<Div, Whole>, Whole, float, float>;
  if (is({Div, Round, Add, Cast})) return apply<Quantizing<Div, Whole>, Whole, float, float, float>;
  if (is({Mul, Round, Add, Cast})) return apply<Quantizing<Mul, Whole>, Whole, float, float, float>;
  return nullptr;
}

BlockFunction float_chain(std::span<const Fn> chain) {
  if (chain.size() != 2) return nullptr;
  if (chain[0] == Fn::Mul && chain[1] == Fn::Add) {
    return apply<ScaleAndShift, float, float, float, float>;
  }
  if (chain[1] != Fn::Select) return nullptr;
  switch (chain[0]) {
    case Fn::Equal: return apply<Choice<Fn::Equal>, float, float, float, float, float>;
    case Fn::Less: return apply<Choice<Fn::Less>, float, float, float, float, float>;
    case Fn::LessEqual: return apply<Choice<Fn::LessEqual>, float, float, float, float, float>;
    default: return nullptr;
  }
}

BlockFunction pick_chain(std::span<const Fn> chain, DType argument, DType result) {
  if (argument != DType::F32 && result != DType::F32) return nullptr;
  const bool to_float = result == DType::F32;
  switch (to_float ? argument : result) {
    case DType::I8: return integer_chain<int8_t>(chain, to_float);
    case DType::U8: return integer_chain<uint8_t>(chain, to_float);
    case DType::I16: return integer_chain<int16_t>(chain, to_float);
    case DType::U16: return integer_chain<uint16_t>(chain, to_float);
    case DType::F32: return float_chain(chain);
    default: return nullptr;
  }
}

template <class T>
BlockFunction float_cast(bool to_float) {
  return to_float ? apply<ToFloat<T>, float, T> : apply<FromFloat<T>, T, float>;
}

BlockFunction pick_cast(DType from, DType to) {
  if (from != DType::F32 && to != DType::F32) return nullptr;
  const bool to_float = to == DType::F32;
  switch (to_float ? from : to) {
    case DType::I8: return float_cast<int8_t>(to_float);
    case DType::U8: return float_cast<uint8_t>(to_float);
    case DType::I16: return float_cast<int16_t>(to_float);
    case DType::U16: return float_cast<uint16_t>(to_float);
    case DType::I32: return float_cast<int32_t>(to_float);
    case DType::Bool: return float_cast<Flag>(to_float);
#if HWY_TARGET <= HWY_AVX2  // without the instructions, Highway loses infinities and NaN
    case DType::F16: return float_cast<hwy::float16_t>(to_float);
#endif
    default: return nullptr;
  }
}

template <class T>
BlockFunction pick_comparison(Fn fn) {
  switch (fn) {
    case Fn::Equal: return apply<Comparison<Fn::Equal>, Flag, T, T>;
    case Fn::Less: return apply<Comparison<Fn::Less>, Flag, T, T>;
    case Fn::LessEqual: return apply<Comparison<Fn::LessEqual>, Flag, T, T>;
    default: return nullptr;
  }
}

template <Fn kFn>
BlockFunction real_function() {
  using enum Fn;
  if constexpr (std::ranges::contains(std::array{Exp, Tanh, Sigmoid, Gelu, GeluTanh, Silu}, kFn)) {
    return apply_in_groups<Long<kFn>>;
  } else if constexpr (arity(kFn) == 1) {
    return apply<Real<kFn>, float, float>;
  }
  if constexpr (arity(kFn) == 2) return apply<Real<kFn>, float, float, float>;
  if constexpr (arity(kFn) == 3) return apply<Real<kFn>, float, float, float, float>;
}

template <Fn... kFns>
BlockFunction find(Fn fn) {
  BlockFunction found = nullptr;
  ((found = fn == kFns ? real_function<kFns>() : found), ...);
  return found;
}

BlockFunction pick_precise(Fn fn) {
  switch (fn) {
    case Fn::Exp: return apply<Precise<Fn::Exp>, double, double>;
    case Fn::Tanh: return apply<Precise<Fn::Tanh>, double, double>;
    case Fn::Sigmoid: return apply<Precise<Fn::Sigmoid>, double, double>;
    case Fn::Sin: return apply<Precise<Fn::Sin>, double, double>;
    case Fn::Cos: return apply<Precise<Fn::Cos>, double, double>;
    default: return nullptr;
  }
}

BlockFunction pick_function(Fn fn, DType argument, DType result) {
  using enum Fn;
  if (is_cast(fn)) return pick_cast(argument, result);
  if (fn == Select && size_of(argument) == sizeof(float)) {
    return apply<Selection, float, Flag, float, float>;
  }
  if (argument == DType::I32) {
    if (fn == Add) return apply<Wrapping<Add>, int32_t, int32_t, int32_t>;
    if (fn == Sub) return apply<Wrapping<Sub>, int32_t, int32_t, int32_t>;
  }
  if (argument == DType::I64) return pick_comparison<int64_t>(fn);
  if (argument == DType::F64) return pick_precise(fn);
  if (argument != DType::F32) return nullptr;
  if (is_predicate(fn)) return pick_comparison<float>(fn);
  return find<Neg, Abs, Add, Sub, Mul, Div, Min, Max, PRelu, Clip, Floor, Ceil, Round, Sqrt, Exp,
              Log, Erf, Tanh, Sigmoid, Softplus, Sin, Cos, Asin, Acos, Atan, Gelu, GeluTanh, Silu,
              HardSwish, HardSigmoid, MulAdd>(fn);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_function);
BlockFunction vector_function(Fn fn, DType argument, DType result) {
  return HWY_DYNAMIC_DISPATCH(pick_function)(fn, argument, result);
}

HWY_EXPORT(pick_chain);
BlockFunction vector_function(std::span<const Fn> chain, DType argument, DType result) {
  return HWY_DYNAMIC_DISPATCH(pick_chain)(chain, argument, result);
}

}  // namespace ingot::cpu
#endif
