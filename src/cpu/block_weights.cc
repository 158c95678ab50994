#include "cpu/block_weights.h"

#include <hwy/base.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "core/checked.h"
#include "cpu/simd/blocks.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kWord = sizeof(uint32_t);

template <class T>
T read(const std::byte* row, int64_t index) {
  T value;
  std::memcpy(&value, row + (index * sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void write(std::byte* row, int64_t index, T value) {
  std::memcpy(row + (index * sizeof(T)), &value, sizeof(T));
}

float read_float(DType dtype, const std::byte* row, int64_t index) {
  if (dtype == DType::F16) return hwy::F32FromF16(read<hwy::float16_t>(row, index));
  if (dtype == DType::BF16) return hwy::F32FromBF16(read<hwy::bfloat16_t>(row, index));
  return read<float>(row, index);
}

float read_code(int64_t bits, const std::byte* row, int64_t index) {
  const unsigned byte = read<uint8_t>(row, index * bits / 8);
  return static_cast<float>((byte >> (index * bits % 8)) & ((1U << bits) - 1));
}

void require_size(const Tensor& tensor, bool dtype_fits, int64_t size, std::string_view what) {
  if (!dtype_fits) throw InvalidModel("the {} cannot be {}", what, tensor.dtype());
  if (tensor.size() != size) {
    throw InvalidModel("expected {} elements in the {}, got {}", size, what, tensor.type());
  }
}

// [columns, blocks]
std::vector<float> read_numbers(const BlockLayout& layout, const Tensor& tensor,
                                std::string_view what, bool may_be_codes) {
  const DType dtype = tensor.dtype();
  const bool are_codes = may_be_codes && dtype == DType::U8;
  const int64_t blocks = layout.blocks();
  const int64_t pitch = are_codes ? ceil_div(blocks * layout.bits, 8) : blocks;
  require_size(tensor,
               are_codes || dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16,
               layout.columns * pitch, what);
  std::vector<float> numbers;
  numbers.reserve(layout.columns * blocks);
  for (int64_t column = 0; column < layout.columns; ++column) {
    const std::byte* row = tensor.data() + (column * pitch * size_of(dtype));
    for (int64_t i = 0; i < blocks; ++i) {
      numbers.push_back(are_codes ? read_code(layout.bits, row, i) : read_float(dtype, row, i));
    }
  }
  return numbers;
}

std::optional<Tensor> quantized(const BlockLayout& layout, const Block& matrix,
                                const Spread& spread) {
  const auto quantize = block_functions(layout.bits, 1).quantize;
  Tensor data(DType::U8, {layout.size()});
  const int64_t size = layout.blocks() * layout.block * kPanelWidth;
  std::atomic<bool> fits = true;
  spread(layout.panels(), 4. * size, [&](Range panels) {
    std::vector<float> panel(size);
    for (int64_t i = panels.begin; i < panels.end && fits; ++i) {
      const int64_t first = i * kPanelWidth;
      copy_to_panels(block_at(matrix.row<float>(0) + (first * matrix.column_stride),
                              matrix.row_stride, matrix.column_stride),
                     layout.depth, std::min(kPanelWidth, layout.columns - first), panel.data(), 0);
      if (!quantize(layout, panel.data(), data.mutable_data() + (i * layout.panel_size())))
        fits = false;
    }
  });
  return fits ? std::optional(data) : std::nullopt;
}

}  // namespace

BlockWeights quantize_weights(BlockLayout layout, const Block& matrix, const Spread& spread) {
  for (const bool has_halves : {true, false}) {
    layout.has_halves = has_halves;
    if (std::optional<Tensor> data = quantized(layout, matrix, spread))
      return {layout, std::move(*data)};
  }
  throw InvalidModel("weights that are not finite cannot be quantised");
}

BlockWeights pack_weights(BlockLayout layout, const Tensor& codes, const Tensor& scales,
                          const Tensor* zeros) {
  const int64_t blocks = layout.blocks();
  const int64_t words = layout.block * layout.bits / 32;
  require_size(codes, codes.dtype() == DType::U8, layout.columns * blocks * words * kWord, "codes");
  const std::vector<float> all_scales = read_numbers(layout, scales, "scales", false);
  const std::vector<float> all_zeros =
      zeros != nullptr ? read_numbers(layout, *zeros, "zero points", true) : std::vector<float>();
  const auto is_half = [](float x) { return hwy::F32FromF16(hwy::F16FromF32(x)) == x; };
  layout.has_halves =
      std::ranges::all_of(all_scales, is_half) && std::ranges::all_of(all_zeros, is_half);
  layout.has_zeros = std::ranges::any_of(all_zeros, [&](float x) { return x != layout.middle(); });

  Tensor data = Tensor::zeros(DType::U8, {layout.size()});
  for (int64_t column = 0, index = 0; column < layout.columns; ++column) {
    const int64_t lane = column % kPanelWidth;
    const auto put = [&](std::byte* row, float x) {
      layout.has_halves ? write(row, lane, hwy::F16FromF32(x)) : write(row, lane, x);
    };
    std::byte* block = data.mutable_data() + (column / kPanelWidth * layout.panel_size());
    for (int64_t i = 0; i < blocks; ++i, ++index, block += layout.block_size()) {
      for (int64_t w = 0; w < words; ++w) {
        write(block, (w * kPanelWidth) + lane, read<uint32_t>(codes.data(), (index * words) + w));
      }
      put(block + layout.scales(), all_scales[index]);
      if (layout.has_zeros) put(block + layout.zeros(), all_zeros[index]);
    }
  }
  return {layout, std::move(data)};
}

void read_column(const BlockLayout& layout, const std::byte* weights, int64_t column, float* to) {
  const DType dtype = layout.has_halves ? DType::F16 : DType::F32;
  const int64_t lane = column % kPanelWidth;
  const int64_t codes = 32 / layout.bits;  // in a word
  const std::byte* block = weights + (column / kPanelWidth * layout.panel_size());
  for (int64_t k = 0; k < layout.depth; block += layout.block_size()) {
    const float scale = read_float(dtype, block + layout.scales(), lane);
    const float zero = layout.has_zeros ? read_float(dtype, block + layout.zeros(), lane)
                                        : static_cast<float>(layout.middle());
    for (int64_t at = lane * kWord; at < layout.scales(); at += kPanelWidth * kWord) {
      for (int64_t i = 0; i < codes && k < layout.depth; ++i) {
        to[k++] = (read_code(layout.bits, block + at, i) - zero) * scale;
      }
    }
  }
}

Tensor expand_weights(const BlockLayout& layout, const std::byte* weights) {
  Tensor columns(DType::F32, {layout.columns, layout.depth});
  for (int64_t n = 0; n < layout.columns; ++n) {
    read_column(layout, weights, n, &columns.mutable_values<float>()[n * layout.depth]);
  }
  return columns;
}

}  // namespace ingot::cpu
