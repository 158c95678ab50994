// Products of floats.
#include <cmath>

#include "cpu/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

constexpr Way kOrdinary;

// Rows that could not be balanced are multiplied the ordinary way.
template <Way kPaired>
void multiply(const Product& whole) {
  if (whole.scales == nullptr) return multiply_strips<kOrdinary>(whole);
  for_each_run(
      whole, [](const RowScale& scale) { return std::isnan(scale.pair_sum); },
      [](const Product& p, bool is_plain) {
        is_plain ? multiply_strips<kOrdinary>(p) : multiply_strips<kPaired>(p);
      });
}

ProductFunction pick_product() {
#if HWY_TARGET <= HWY_AVX3
  if (multiplies_in_pairs()) return multiply<Way{.pairs = true}>;
#endif
  return multiply_strips<kOrdinary>;
}

int64_t spin_arithmetic() {
  constexpr int kSums = kOrdinary.most_rows(kOrdinary.most_vectors()) * kOrdinary.most_vectors();
  constexpr int64_t kSteps = 400'000;
  volatile float opaque = 0;
  const Vector x = splat(opaque);
  Vector sums[kSums];
  unrolled<kSums>([&](int i) INLINED { sums[i] = splat(opaque); });
  for (int64_t step = 0; step < kSteps; ++step) {
    unrolled<kSums>([&](int i) INLINED { sums[i] = hn::MulAdd(sums[i], x, x); });
  }
  unrolled<kSums>([&](int i) INLINED { opaque = hn::ReduceSum(Floats(), sums[i]); });
  return 2 * kSteps * kSums * kLanes;
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_product);
HWY_EXPORT(spin_arithmetic);

ProductFunction product_function() { return HWY_DYNAMIC_DISPATCH(pick_product)(); }
int64_t multiply_in_registers() { return HWY_DYNAMIC_DISPATCH(spin_arithmetic)(); }

}  // namespace ingot::cpu
#endif
