// The elementwise functions of float32, on vectors.
#include <algorithm>
#include <cfloat>
#include <cmath>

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
template <class Exact>
HWY_INLINE Vector within(float low, float high, Vector x, Vector quick, const Exact& exact) {
  const auto is_inside = hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high)));
  if (HWY_LIKELY(hn::AllTrue(Floats(), is_inside))) return quick;
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = exact(lane);
  return hn::IfThenElse(is_inside, quick, load(lanes));
}

HWY_INLINE Vector hard_sigmoid(Vector x, Vector alpha, Vector beta) {
  return at_most(at_least(hn::MulAdd(x, alpha, beta), splat(0)), splat(1));
}

template <Fn kFn>
HWY_INLINE Vector compute(Vector x, Vector y, Vector z) {
  constexpr float kMostAngle = 39000;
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
  if constexpr (kFn == Fn::Exp) return exp(d, x);
  if constexpr (kFn == Fn::Log) return within(FLT_MIN, FLT_MAX, x, hn::Log(d, x), logf);
  if constexpr (kFn == Fn::Erf) return erf(d, x);
  if constexpr (kFn == Fn::Tanh) return tanh(d, x);
  if constexpr (kFn == Fn::Sigmoid) return sigmoid(d, x);
  if constexpr (kFn == Fn::Sin) return within(-kMostAngle, kMostAngle, x, hn::Sin(d, x), sinf);
  if constexpr (kFn == Fn::Cos) return within(-kMostAngle, kMostAngle, x, hn::Cos(d, x), cosf);
  if constexpr (kFn == Fn::Gelu) return gelu(d, x);
  if constexpr (kFn == Fn::Silu) return gated(d, x, x);
  if constexpr (kFn == Fn::HardSwish) return hn::Mul(x, hard_sigmoid(x, splat(1.F / 6), splat(.5F)));
  if constexpr (kFn == Fn::HardSigmoid) return hard_sigmoid(x, y, z);
  if constexpr (kFn == Fn::MulAdd) return hn::MulAdd(x, y, z);
  // clang-format on
  if constexpr (kFn == Fn::Softplus) {
    return hn::Add(at_least(x, splat(0)), hn::Log1p(d, exp(d, hn::Neg(hn::Abs(x)))));
  }
  if constexpr (kFn == Fn::GeluTanh) {  // (1 + tanh(u)) / 2 is sigmoid(2u)
    constexpr float kTwiceRoot = 1.59576912F;
    return gated(d, x, hn::Mul(x, polynomial(hn::Mul(x, x), kTwiceRoot, kTwiceRoot * 0.044715F)));
  }
}

template <Fn kFn>
void apply(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  constexpr int kArity = arity(kFn);
  // A value that the whole row shares is read from a vector of copies, at an index that stays 0.
  HWY_ALIGN float copies[kArity][kLanes];
  Block in[kArity];
  std::copy_n(args, kArity, in);
  const Block out = result;
  for (int64_t r = 0; r < rows; ++r) {
    const float* from[kArity];
#pragma unroll
    for (int a = 0; a < kArity; ++a) {
      from[a] = in[a].template row<float>(r);
      if (in[a].column_stride != 0) continue;
      store(splat(*from[a]), copies[a]);
      from[a] = copies[a];
    }
    float* to = out.row<float>(r);
    for_each_vector(columns, [&](int64_t c, int64_t count) HWY_ATTR {
      Vector v[3] = {};
#pragma unroll
      for (int a = 0; a < kArity; ++a) v[a] = load(from[a] + (c & -in[a].column_stride), count);
      store(compute<kFn>(v[0], v[1], v[2]), to + c, count);
    });
  }
}

template <class From, class To>
void convert_half(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  const hn::Rebind<From, Floats> from_tag;
  const hn::Rebind<To, Floats> to_tag;
  for (int64_t r = 0; r < rows; ++r) {
    const From* from = args[0].row<From>(r);
    To* to = result.row<To>(r);
    for_each_vector(columns, [&](int64_t c, int64_t count) HWY_ATTR {
      const auto v = args[0].column_stride == 0 ? hn::Set(from_tag, *from)
                                                : hn::LoadN(from_tag, from + c, count);
      if constexpr (std::is_same_v<To, float>) {
        store(hn::PromoteTo(to_tag, v), to + c, count);
      } else {
        hn::StoreN(hn::DemoteTo(to_tag, v), to_tag, to + c, count);
      }
    });
  }
}

template <Fn... kFns>
BlockFunction find(Fn fn) {
  BlockFunction found = nullptr;
  ((found = fn == kFns ? apply<kFns> : found), ...);
  return found;
}

BlockFunction pick_function(Fn fn, DType argument, DType result) {
  // Without the instructions, Highway's conversions of halves lose infinities and NaN.
  if (is_cast(fn) && HWY_TARGET <= HWY_AVX2) {
    if (argument == DType::F16 && result == DType::F32) return convert_half<hwy::float16_t, float>;
    if (argument == DType::F32 && result == DType::F16) return convert_half<float, hwy::float16_t>;
  }
  if (argument != DType::F32) return nullptr;
  using enum Fn;
  return find<Neg, Abs, Add, Sub, Mul, Div, Min, Max, PRelu, Clip, Floor, Ceil, Round, Sqrt, Exp,
              Log, Erf, Tanh, Sigmoid, Softplus, Sin, Cos, Gelu, GeluTanh, Silu, HardSwish,
              HardSigmoid, MulAdd>(fn);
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

}  // namespace ingot::cpu
#endif
