// The start of every generated program. NVRTC has no standard library, so this has the part of it
// that graph/formulas.h needs.
#include "intrinsics.cuh"

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

namespace std {

using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atanh, ::ceil, ::copysign, ::cos, ::cosh,
    ::erf, ::erfc, ::exp, ::floor, ::fmod, ::log, ::log1p, ::nearbyint, ::pow, ::sin, ::sinh,
    ::sqrt, ::tan, ::tanh;

template <class T>
bool isnan(T x) { return x != x; }
inline bool isfinite(float x) { return x - x == 0; }
inline bool isless(double x, double y) { return x < y; }

template <class T>
concept floating_point = T(0.5) != 0;
template <class T>
concept integral = !floating_point<T>;
template <class T>
constexpr bool is_signed_v = T(-1) < T(1);

template <bool, class A, class>
struct conditional { using type = A; };
template <class A, class B>
struct conditional<false, A, B> { using type = B; };
template <bool kFirst, class A, class B>
using conditional_t = typename conditional<kFirst, A, B>::type;

}  // namespace std

// These read and write as floats, so one kernel's text serves tensors of either width.
struct Half {
  Half() = default;
  Half(float value) : bits(float_to_half(value)) {}
  operator float() const { return half_to_float(bits); }

  uint16_t bits;
};

struct BFloat {
  BFloat() = default;
  BFloat(float value) {
    const uint32_t wide = __float_as_uint(value);
    const uint32_t to_even = wide + 0x7fff + ((wide >> 16) & 1);
    bits = value != value ? ((wide >> 16) & 0x8000) | 0x7fc0 : to_even >> 16;
  }
  operator float() const { return __uint_as_float(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <class T>
T highest() {
  if constexpr (std::floating_point<T>) {
    return __uint_as_float(0x7f800000);
  } else {
    return ~0ULL >> (64 - (8 * sizeof(T)) + std::is_signed_v<T>);
  }
}

template <class T>
T lowest() {
  if constexpr (std::floating_point<T>) {
    return -highest<T>();
  } else {
    return ~highest<T>();
  }
}

// As Fn::Cast says, between numbers.
template <class To, class From>
To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    if (value >= From(highest<To>())) return highest<To>();
    if (!(value > From(lowest<To>()))) return value < 0 ? lowest<To>() : 0;
  }
  return To(value);
}

// Matches cuda/command.h, and lies in the host's memory.
struct Fault {
  const void* step;
  int64_t index;
  int64_t extent;
};

// Counts a negative index from the end. False, with a report, if it is out of range.
inline bool resolve(int64_t& index, int64_t extent, Fault* fault, const void* step) {
  if (index < -extent || index >= extent) {
    *fault = {step, index, extent};
    return false;
  }
  if (index < 0) index += extent;
  return true;
}

inline int64_t clamp(int64_t x, int64_t least, int64_t most) {
  return x < least ? least : x > most ? most : x;
}

// Where position `i` lies when `count` elements repeat for ever, or run to and fro.
inline int64_t wrapped(int64_t i, int64_t count) { return ((i % count) + count) % count; }
inline int64_t reflected(int64_t i, int64_t count) {
  if (count == 1) return 0;
  const int64_t phase = wrapped(i, 2 * (count - 1));
  return phase < count ? phase : (2 * (count - 1)) - phase;
}

// Gives every thread of the block what all their values combine to. All must call it.
template <int kThreads, class T, class Combine>
T across_block(T value, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, T(__shfl_xor_sync(~0U, +value, distance)));
  }
  if constexpr (kThreads > 32) {
    __shared__ T warps[kThreads / 32];
    __syncthreads();  // for those still reading from an earlier call
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < kThreads / 32; ++warp) value = combine(value, warps[warp]);
  }
  return value;
}
