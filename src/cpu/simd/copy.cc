// Copies blocks between any strides.
#include <algorithm>
#include <cstring>

#include "cpu/block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <class D, size_t kCount>
HWY_INLINE void transpose_vectors(D d, hn::Vec<D> (&v)[kCount]) {
#pragma GCC unroll 16
  for (size_t round = 1; round < kCount; round *= 2) {
    hn::Vec<D> next[kCount];
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(d, v[i], v[i + (kCount / 2)]);
      next[(2 * i) + 1] = hn::InterleaveWholeUpper(d, v[i], v[i + (kCount / 2)]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount; ++i) v[i] = next[i];
  }
}

// `from` holds `columns` runs of `rows` elements. Neither count is above kLanes.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to,
                                 int64_t to_stride, int64_t rows, int64_t columns) {
  const Floats d;
  Vector v[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    v[i] = i < columns ? load(from + (i * from_stride), rows) : hn::Zero(d);
  }
  transpose_vectors(d, v);
#pragma GCC unroll 16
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

// On AVX2, shuffles between the halves of a vector are slow, so loads put those in their places.
HWY_INLINE void transpose_whole_square(const float* from, int64_t from_stride, float* to,
                                       int64_t to_stride) {
#if HWY_TARGET == HWY_AVX2
  const Floats d;
  const hn::Half<Floats> half;
  unrolled<2>([&](int part) INLINED {
    Vector v[4];
    unrolled<4>([&](int i) INLINED {
      const float* run = from + (i * from_stride) + (4 * part);
      v[i] = hn::Combine(d, hn::LoadU(half, run + (4 * from_stride)), hn::LoadU(half, run));
    });
    const Vector evens[] = {hn::InterleaveLower(d, v[0], v[2]), hn::InterleaveUpper(d, v[0], v[2])};
    const Vector odds[] = {hn::InterleaveLower(d, v[1], v[3]), hn::InterleaveUpper(d, v[1], v[3])};
    unrolled<2>([&](int i) INLINED {
      float* row = to + (((4 * part) + (2 * i)) * to_stride);
      store(hn::InterleaveLower(d, evens[i], odds[i]), row);
      store(hn::InterleaveUpper(d, evens[i], odds[i]), row + to_stride);
    });
  });
#else
  transpose_square(from, from_stride, to, to_stride, kLanes, kLanes);
#endif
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
        transpose_whole_square(source, from_stride, target, to_stride);
      } else if (HWY_TARGET == HWY_AVX2 && rows >= kLanes && columns >= kLanes) {
        const int64_t up = std::max<int64_t>(r + kLanes - rows, 0);  // over the square before
        const int64_t left = std::max<int64_t>(c + kLanes - columns, 0);
        transpose_whole_square(source - (left * from_stride) - up, from_stride,
                               target - (up * to_stride) - left, to_stride);
      } else {
        transpose_square(source, from_stride, target, to_stride, rows - r, columns - c);
      }
    }
  }
}

constexpr int64_t kByteSquare = 16;

// Neither count is below kByteSquare, and the last squares overlap those before them.
void transpose(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
               int64_t rows, int64_t columns) {
  const hn::FixedTag<uint8_t, kByteSquare> d;
  for (int64_t row = 0; row < rows; row += kByteSquare) {
    for (int64_t column = 0; column < columns; column += kByteSquare) {
      const int64_t r = std::min(row, rows - kByteSquare);
      const int64_t c = std::min(column, columns - kByteSquare);
      hn::Vec<decltype(d)> v[kByteSquare];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kByteSquare; ++i) {
        v[i] = hn::LoadU(d, from + ((c + i) * from_stride) + r);
      }
      transpose_vectors(d, v);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kByteSquare; ++i) hn::StoreU(v[i], d, to + ((r + i) * to_stride) + c);
    }
  }
}

// From every second element, which is all that it touches. Returns how many it did.
int64_t take_alternate(const float* from, float* to, int64_t count) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vector upper = hn::Reverse2(d, load(from + (2 * i) + kLanes - 1));
    store(hn::ConcatEven(d, upper, load(from + (2 * i))), to + i);
  }
  return i;
}

// The same to every element that starts a `Wide`.
template <class Wide, class T>
int64_t fill_apart([[maybe_unused]] const T* from, [[maybe_unused]] T* to,
                   [[maybe_unused]] int64_t count) {
#if HWY_TARGET <= HWY_AVX3  // elsewhere a masked store is slow, or rewrites the other lanes
  using Bits = hwy::MakeUnsigned<T>;
  const hn::ScalableTag<Wide> wide;
  const hn::Rebind<Bits, decltype(wide)> narrow;
  const hn::Repartition<Bits, decltype(wide)> d;
  constexpr int64_t kCount = hn::MaxLanes(wide);
  constexpr int64_t kStep = sizeof(Wide) / sizeof(T);
  const auto starts = hn::Ne(hn::BitCast(d, hn::Set(wide, 1)), hn::Zero(d));
  for (int64_t i = 0; i < count; i += kCount) {
    const int64_t some = std::min(kCount, count - i);
    const auto v = hn::LoadN(narrow, reinterpret_cast<const Bits*>(from + i), some);
    hn::BlendedStore(hn::BitCast(d, hn::PromoteTo(wide, v)),
                     hn::And(starts, hn::FirstN(d, some * kStep)), d,
                     reinterpret_cast<Bits*>(to + (i * kStep)));
  }
  return count;
#else
  return 0;
#endif
}

void swap_pairs(const float* from, float* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) INLINED {
    store(hn::Reverse2(Floats(), load(from + i, lanes)), to + i, lanes);
  });
}

template <class T>
HWY_INLINE void copy_row(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  int64_t i = 0;
  if (to_step == 1 && from_step == 1) {
    for (; i + kCount <= count; i += kCount) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    if (i == count) return;
    if (HWY_TARGET > HWY_AVX3 && i != 0) {  // over the vector before
      return hn::StoreU(hn::LoadU(d, from + count - kCount), d, to + count - kCount);
    }
    store_first(hn::LoadN(d, from + i, count - i), to + i, count - i);
    return;
  }
  if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, *from);
    return;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (from_step == 2 && to_step == 1) i = take_alternate(from, to, count);
    if (from_step == 1 && to_step == 2) i = fill_apart<uint64_t>(from, to, count);
  } else if constexpr (sizeof(T) == 1) {
    if (from_step == 1 && to_step == 2) i = fill_apart<uint16_t>(from, to, count);
    if (from_step == 1 && to_step == 4) i = fill_apart<uint32_t>(from, to, count);
  }
#pragma GCC unroll 4
  for (; i < count; ++i) to[i * to_step] = from[i * from_step];
}

template <class T>
void copy_block(const Block* args, const Block& result, int64_t rows, int64_t columns) {
  Block from = args[0];
  Block to = result;
  const int64_t step = from.column_stride;
  if constexpr (sizeof(T) == 1 || sizeof(T) == 4) {
    if (from.row_stride == 1 && to.column_stride == 1 && step != 0 && step != 1 &&
        std::min(rows, columns) >= (sizeof(T) == 1 ? kByteSquare : 2)) {
      transpose(from.row<T>(0), step, to.row<T>(0), to.row_stride, rows, columns);
      return;
    }
  }
  if (sizeof(T) == 4 && columns == 2 && step == -1 && from.row_stride == 2 &&
      to.column_stride == 1 && to.row_stride == 2) {
    return swap_pairs(from.row<float>(0) - 1, to.row<float>(0), 2 * rows);
  }
  // A few columns go quicker one after another than row by row.
  const bool has_quick_rows = HWY_TARGET <= HWY_AVX3 && step == 1 && to.column_stride == 1;
  if (columns <= 4 && rows > columns && !has_quick_rows) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(rows, columns);
  }
  for (int64_t r = 0; r < rows; ++r) {
    copy_row(from.row<T>(r), from.column_stride, to.row<T>(r), to.column_stride, columns);
  }
}

BlockFunction pick_copy(int64_t element_size) {
  switch (element_size) {
    case 1: return copy_block<uint8_t>;
    case 2: return copy_block<uint16_t>;
    case 4: return copy_block<float>;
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
