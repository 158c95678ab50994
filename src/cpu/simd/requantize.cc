#include "cpu/simd/requantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/requantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// What a byte with this zero point can hold of x, rounded, plus kRounder. NaN gives the least.
HWY_INLINE Vector in_steps(Vector x, Vector zero) {
  const Vector least = hn::Neg(zero);
  return at_most(hn::IfThenElse(hn::Gt(x, least), x, least), splat(255) - zero) + splat(kRounder);
}

template <bool kAdds>
void requantize_rows(Requantization r, Block x, Block other, Block result, int64_t rows,
                     int64_t columns) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> words;
  const Vector zero = splat(r.zero);
  const Vector last_zero = kAdds ? splat(r.last_zero) : zero;
  const Vector lift = splat(kRounder) - zero;
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
      Vector v = in_steps(load(x.row<float>(row) + i, lanes), zero);
      if constexpr (kAdds) {
        const uint8_t* from = other.row<uint8_t>(row) + i;
        const auto read = lanes == kLanes ? hn::LoadU(bytes, from) : hn::LoadN(bytes, from, lanes);
        v = hn::MulAdd(hn::ConvertTo(Floats(), hn::PromoteTo(words, read)), splat(r.other_gain),
                       hn::MulAdd(v - lift, splat(r.gain), splat(r.shift)));
        v = in_steps(v, last_zero);
      }
      const auto q =
          hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Floats>(), v + last_zero));
      uint8_t* to = result.row<uint8_t>(row) + i;
      lanes == kLanes ? hn::StoreU(q, bytes, to) : hn::StoreN(q, bytes, to, lanes);
    });
  }
}

void requantize(const Requantization& r, const Block& x, const Block& other, const Block& result,
                int64_t rows, int64_t columns) {
  (r.other != 0 ? requantize_rows<true> : requantize_rows<false>)(r, x, other, result, rows,
                                                                  columns);
}

RequantizeFunction pick_requantize() { return requantize; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_requantize);
RequantizeFunction requantize_function() { return HWY_DYNAMIC_DISPATCH(pick_requantize)(); }

}  // namespace ingot::cpu
#endif
