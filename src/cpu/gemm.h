// Matrix products on one thread: what MatMul, Conv, Attention and the recurrent layers share.
#pragma once

#include <cstdint>

#include "cpu/block.h"
#include "graph/ops/products.h"

namespace ingot::cpu {

// What a kernel does to its results while they are in registers, in this order.
struct Finish {
  const int32_t* offset = nullptr;  // for each column, of sums of bytes
  bool converts = false;            // those sums to floats
  const float* gain = nullptr;      // for each column; only they and Normalize take one
  int64_t gain_stride = 1;          // 0 if the sums of bytes share one
  const float* bias = nullptr;      // for each column
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  bool has_low = false;
  bool has_high = false;
  float low = 0;
  float high = 0;
  // If not 0, sums of bytes are then rounded and multiplied by it. NaN counts as `low`.
  float step = 0;

  // The same for the part that starts at that row and column.
  Finish from(int64_t row, int64_t column) const {
    Finish part = *this;
    if (offset != nullptr) part.offset += column;
    if (gain != nullptr) part.gain += column * gain_stride;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += (row * addend_stride) + column;
    return part;
  }
};

// What scaling did to a row of the left operand (see cpu/scaling.h).
struct RowScale {
  // 0 for a row of zeros. Negative if a row of integers holds just the signs of its infinities.
  float inverse = 1;
  float pair_sum = 0;  // of -a[i] * a[i + 1] over every third word; NaN if floats would not balance
};

// What the 32-bit words of a product's operands hold. Whatever that is, they travel as floats.
enum class Word : uint8_t {
  Float,
  Shorts,  // two scaled 16-bit integers
  Bytes,   // four, unsigned in a and signed in b. Their sums are I32 unless the Finish converts.
};

// c = a * b, summed in the order of k whatever the sizes are. Strides and depths count words.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // of one segment

  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 1;  // not 0

  // In place of `a`: each row comes in segments, which start `a_skip` past these [segments, rows].
  const float* const* a_table = nullptr;
  int64_t segments = 1;
  int64_t a_skip = 0;
  const float* a_zeros = nullptr;  // the entry of segments that add nothing, as padding does

  // Element [k, n] is at k * b_depth_stride + n / kPanelWidth * b_panel_stride + n % kPanelWidth.
  // Whole panels must be readable.
  const float* b = nullptr;
  int64_t b_depth_stride = kPanelWidth;
  int64_t b_panel_stride = 0;
  const float* next_b = nullptr;  // panels of the same form, to fetch into the cache meanwhile

  // Set if both operands are scaled. Then a is dense, and b is one block.
  const RowScale* scales = nullptr;
  bool is_exact = false;  // so Shorts give I32 sums, and only the scales' pair sums count

  float* c = nullptr;
  int64_t c_row_stride = 0;
  bool c_is_cached =
      true;  // if not, each tile fetches its part of c and of the addend as it starts
  bool accumulates = false;  // continues the sums in c, but not those of unwidened bytes
  Finish finish;

  float* scratch = nullptr;  // for bytes that are widened

  // The same for only some of its scaled rows.
  Product with_rows(int64_t first, int64_t count) const {
    Product part = *this;
    part.rows = count;
    part.a += first * a_row_stride;
    part.scales += first;
    part.c += first * c_row_stride;
    part.finish = finish.from(first, 0);
    return part;
  }
};

// The blocks in which a CPU without VNNI widens bytes to 16 bits, and their layout in the scratch.
struct Widened {
  static constexpr int64_t kLeastRows = 8;  // for which widening the weights pays
  static constexpr int64_t kRows = 32;
  static constexpr int64_t kDepth = 96;
  // A row has the even bytes of its words, then the odd ones, each with room for a vector more.
  static constexpr int64_t kOdds = kDepth + kPanelWidth;
  static constexpr int64_t kRowStride = (2 * kOdds) + kPanelWidth;
  static constexpr int64_t kPanelStride = ((2 * kDepth) + 1) * kPanelWidth;

  static constexpr int64_t scratch_words(int64_t panels) {
    return (kRows * kRowStride) + (panels * kPanelStride);
  }
};

// Where a column starts in panels that lie `stride` apart.
constexpr int64_t strip_at(int64_t column, int64_t stride) {
  return (column / kPanelWidth * stride) + (column % kPanelWidth);
}

// For the present instruction set: ask while lowering. It does no cache blocking of its own.
using ProductFunction = void (*)(const Product&);
ProductFunction product_function();
ProductFunction integer_product_function(Word word);

// Multiplies and adds for about a millisecond, touching no memory. Returns the operations done.
int64_t multiply_in_registers();

// Copies a strided K x N matrix into panels that lie `panel_stride` apart.
void copy_to_panels(const Block& matrix, int64_t depth, int64_t columns, float* panels,
                    int64_t panel_stride);

}  // namespace ingot::cpu
