// The elementwise functions of every dtype, as plain loops for the compiler to vectorise.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cpu/block.h"
#include "graph/formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

using formulas::evaluate;

// Bools are read as bytes, as a caller's may hold more than 0 and 1.
template <Fn kFn, class T>
void apply(const Block* args, const Block& result, int64_t /*rows*/, int64_t count) {
  constexpr bool kIsLogical = std::is_same_v<T, bool>;
  using Held = std::conditional_t<kIsLogical, uint8_t, T>;
  const auto of = [](Held x, Held y, Held z) HWY_ATTR {
    if constexpr (kIsLogical) {
      return static_cast<Held>(evaluate<kFn, Held>(x != 0, y != 0, 0) & 1);
    } else {
      return evaluate<kFn>(x, y, z);
    }
  };
  constexpr int kLast = arity(kFn) - 1;
  const Held* x = args[0].row<Held>(0);
  const Held* y = args[std::min(1, kLast)].row<Held>(0);
  const Held* z = args[kLast].row<Held>(0);
  auto* to = result.row<decltype(of(*x, *y, *z))>(0);
  if (kLast == 1 && args[1].column_stride == 0) {
    const Held shared = *y;
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) to[i] = of(x[i], shared, shared);
    return;
  }
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) to[i] = of(x[i], y[i], z[i]);
}

template <class T>
void select(const Block* args, const Block& result, int64_t /*rows*/, int64_t count) {
  const uint8_t* condition = args[0].row<uint8_t>(0);
  const T* x = args[1].row<T>(0);
  const T* y = args[2].row<T>(0);
  T* to = result.row<T>(0);
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = x[i];
    const T if_false = y[i];
    to[i] = condition[i] != 0 ? if_true : if_false;
  }
}

template <Fn kFn, class T>
constexpr BlockFunction entry() {
  if constexpr (is_cast(kFn) || kFn >= Fn::Select || !accepts(kFn, dtype_of<T>())) {
    return nullptr;
  } else {
    return apply<kFn, T>;
  }
}

BlockFunction pick_loop(Fn fn, DType argument) {
  if (fn == Fn::Select) {
    return visit_width(argument, []<class T>() -> BlockFunction { return select<T>; });
  }
  return visit_dtype(argument, [&]<class T>() {
    static constexpr auto kTable = []<size_t... kFn>(std::index_sequence<kFn...>) {
      return std::array{entry<static_cast<Fn>(kFn), T>()...};
    }(std::make_index_sequence<kFnCount>());
    return kTable[std::to_underlying(fn)];
  });
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_loop);
BlockFunction scalar_function(Fn fn, DType argument) {
  return HWY_DYNAMIC_DISPATCH(pick_loop)(fn, argument);
}

}  // namespace ingot::cpu
#endif
