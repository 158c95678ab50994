// Device tensors as dense floats on the host, for the stand-ins of the libraries.
#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "standin.h"

namespace standin {

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;

inline int64_t product(const Ints& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

// Calls `visit(number, offset)` in row-major order.
void walk(const Ints& dims, const Ints& strides, const auto& visit) {
  const int64_t rows = product(dims) / dims.back();
  for (int64_t row = 0, number = 0; row < rows; ++row) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(dims) - 2, rest = row; axis >= 0; rest /= dims[axis--]) {
      offset += rest % dims[axis] * strides[axis];
    }
    for (int64_t i = 0; i < dims.back(); ++i) visit(number++, offset + (i * strides.back()));
  }
}

struct Strided {
  const void* device = nullptr;
  bool is_half = false;
  Ints dims;
  Ints strides;

  // Calls `visit(number, element)`.
  void for_each(const auto& visit) const {
    int64_t last = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) last += (dims[axis] - 1) * strides[axis];
    void* data = host_address(device, (last + 1) * (is_half ? 2 : 4));
    const auto over = [&](auto* typed) {
      walk(dims, strides, [&](int64_t number, int64_t offset) { visit(number, typed[offset]); });
    };
    is_half ? over(static_cast<_Float16*>(data)) : over(static_cast<float*>(data));
  }
  Floats read() const {
    Floats values(product(dims));
    for_each([&](int64_t number, auto& element) { values[number] = element; });
    return values;
  }
  void write(const Floats& values) const {
    for_each(
        [&]<class T>(int64_t number, T& element) { element = static_cast<T>(values[number]); });
  }
};

inline float dot(const float* a, const float* b, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

inline bool is_aligned(const void* address, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// A library may use all of it, at any time during its call.
inline void spoil(void* workspace, int64_t bytes) {
  std::memset(host_address(workspace, bytes), 0xff, bytes);
}

// The counter "refuse" is 1 to turn down calls with an epilogue, and 2 to turn down all.
inline bool refuses(bool is_fused) { return counter("refuse") >= (is_fused ? 1 : 2); }

}  // namespace standin
