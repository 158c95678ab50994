// Copies blocks between any strides.
#include <algorithm>
#include <cstring>

#include "cpu/block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

// `from` holds `columns` runs of `rows` elements. Neither count is above kLanes.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to,
                                 int64_t to_stride, int64_t rows, int64_t columns) {
  const Floats d;
  Vector v[kLanes];
#pragma unroll
  for (int64_t i = 0; i < kLanes; ++i) {
    v[i] = i < columns ? load(from + (i * from_stride), rows) : hn::Zero(d);
  }
#pragma unroll
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
#pragma unroll
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(d, v[i], v[i + (kLanes / 2)]);
      next[(2 * i) + 1] = hn::InterleaveWholeUpper(d, v[i], v[i + (kLanes / 2)]);
    }
#pragma unroll
    for (int64_t i = 0; i < kLanes; ++i) v[i] = next[i];
  }
#pragma unroll
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < rows) store(v[i], to + (i * to_stride), columns);
  }
}

// Between planes and the pixels of an image with few channels. Returns the pixels that it did.
int64_t interleave(const float* planes, int64_t stride, float* to, int64_t pixels, int64_t count) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= pixels; i += kLanes) {
    const auto plane = [&](int64_t index) { return load(planes + (index * stride) + i); };
    if (count == 2) hn::StoreInterleaved2(plane(0), plane(1), d, to + (i * 2));
    if (count == 3) hn::StoreInterleaved3(plane(0), plane(1), plane(2), d, to + (i * 3));
    if (count == 4) hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), d, to + (i * 4));
  }
  return i;
}

int64_t separate(const float* from, float* planes, int64_t stride, int64_t pixels, int64_t count) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= pixels; i += kLanes) {
    Vector v[4];
    if (count == 2) hn::LoadInterleaved2(d, from + (i * 2), v[0], v[1]);
    if (count == 3) hn::LoadInterleaved3(d, from + (i * 3), v[0], v[1], v[2]);
    if (count == 4) hn::LoadInterleaved4(d, from + (i * 4), v[0], v[1], v[2], v[3]);
    for (int64_t plane = 0; plane < count; ++plane) store(v[plane], planes + (plane * stride) + i);
  }
  return i;
}

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  int64_t first_row = 0;
  int64_t first_column = 0;
  if (columns <= 4 && to_stride == columns) {
    first_row = interleave(from, from_stride, to, rows, columns);
  } else if (rows <= 4 && from_stride == rows) {
    first_column = separate(from, to, to_stride, columns, rows);
  }
  for (int64_t c = first_column; c < columns; c += kLanes) {
    for (int64_t r = first_row; r < rows; r += kLanes) {
      const float* source = from + (c * from_stride) + r;
      float* target = to + (r * to_stride) + c;
      if (r + kLanes <= rows && c + kLanes <= columns) {
        transpose_square(source, from_stride, target, to_stride, kLanes, kLanes);
      } else {
        transpose_square(source, from_stride, target, to_stride, rows - r, columns - c);
      }
    }
  }
}

template <class T>
void copy_block(const Block* args, const Block& to, int64_t rows, int64_t columns) {
  const Block from = args[0];
  const int64_t step = from.column_stride;
  if (sizeof(T) == sizeof(float) && from.row_stride == 1 && to.column_stride == 1 && step != 0 &&
      step != 1 && rows > 1 && columns > 1) {
    transpose(from.row<float>(0), step, to.row<float>(0), to.row_stride, rows, columns);
    return;
  }
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  for (int64_t r = 0; r < rows; ++r) {
    const T* source = from.row<T>(r);
    T* target = to.row<T>(r);
    if (to.column_stride == 1 && step == 1) {
      int64_t c = 0;
      for (; c + kCount <= columns; c += kCount)
        hn::StoreU(hn::LoadU(d, source + c), d, target + c);
      if (c < columns)
        hn::StoreN(hn::LoadN(d, source + c, columns - c), d, target + c, columns - c);
    } else if (to.column_stride == 1 && step == 0) {
      std::fill_n(target, columns, *source);
    } else {
#pragma clang loop vectorize(disable) unroll_count(4)
      for (int64_t c = 0; c < columns; ++c) target[c * to.column_stride] = source[c * step];
    }
  }
}

BlockFunction pick_copy(int64_t element_size) {
  switch (element_size) {
    case 1: return copy_block<uint8_t>;
    case 2: return copy_block<uint16_t>;
    case 4: return copy_block<uint32_t>;
    default: return copy_block<uint64_t>;
  }
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_copy);
BlockFunction copy_function(int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(pick_copy)(element_size);
}

}  // namespace ingot::cpu
#endif
