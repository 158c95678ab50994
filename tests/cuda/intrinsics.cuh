// Takes the place of the back end's file of this name, and of all that NVRTC has built in.
#include "threads.h"

extern "C" {
Threads* standin;
}

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#define threadIdx (standin->thread)
#define blockIdx (standin->block)
#define blockDim (standin->threads)
#define gridDim (standin->blocks)

#define UNARY(name)                \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
#define BINARY(name)                      \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float x, float y) { return name##f(x, y); }

UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(floor) UNARY(log) UNARY(log1p) UNARY(nearbyint)
UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh)
BINARY(copysign) BINARY(fmod) BINARY(pow)
extern "C" float fmaf(float, float, float);
inline float abs(float x) { return __builtin_fabsf(x); }
inline double abs(double x) { return __builtin_fabs(x); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float half_to_float(unsigned short bits) { return standin->widen(bits); }
inline unsigned short float_to_half(float value) { return standin->narrow(value); }

inline void __syncthreads() { standin->barrier(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  static T lanes[1024];
  lanes[threadIdx.x] = value;
  standin->barrier();
  value = lanes[threadIdx.x ^ distance];
  standin->barrier();
  return value;
}
