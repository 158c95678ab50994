#include "cpu/rounded_head.h"

#include <algorithm>
#include <utility>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/simd/attention.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kValuePitch = kKeyBlock / 2;
static_assert(kValuePitch % 3 == 0 && kValuePitch % kPanelWidth == 0);

ScaledLayout layout_of(int64_t depth) { return {Scaling::Int16, depth, kQueryBlock}; }
int64_t panel_words(int64_t depth) { return layout_of(depth).factors(0); }
int64_t factor_count(int64_t key_size) {
  return round_up(std::max(key_size, kKeyBlock), kPanelWidth);
}

}  // namespace

bool RoundedHead::suits(const Dim& key_size, const Dim& value_size) {
  const int64_t size = key_size.known().value_or(0);
  return size >= kPanelWidth && size <= ScaledLayout::kMostInt16Depth && value_size.is_constant();
}

Dim RoundedHead::scratch_bytes(int64_t key_size, int64_t value_size, const Dim& keys) {
  const int64_t fixed = factor_count(key_size) + panel_words(key_size) + panel_words(kKeyBlock) +
                        (value_size * kKeyBlock) + kPanelWidth;
  return (fixed + (ceil_div(keys, kKeyBlock) * value_size * (kValuePitch + 2)) +
          (keys * (layout_of(key_size).block_words + 2))) *
         sizeof(float);
}

RoundedHead::RoundedHead(const Functions& functions, int64_t key_size, int64_t value_size,
                         int64_t keys, float* scratch)
    : functions_(functions),
      key_size_(key_size),
      value_size_(value_size),
      keys_(keys),
      query_layout_(layout_of(key_size)) {
  const auto take = [&](int64_t words) { return std::exchange(scratch, scratch + words); };
  const int64_t value_rows = ceil_div(keys, kKeyBlock) * value_size;
  ones_ = take(factor_count(key_size));
  queries_ = take(panel_words(key_size));
  weights_ = take(panel_words(kKeyBlock));
  turned_values_ = take(value_size * kKeyBlock);
  value_rows_ = take(value_rows * kValuePitch);
  key_rows_ = take((keys * query_layout_.block_words) + kPanelWidth);  // written in whole vectors
  key_scales_ = reinterpret_cast<RowScale*>(take(2 * keys));
  value_scales_ = reinterpret_cast<RowScale*>(take(2 * value_rows));
  std::fill_n(ones_, factor_count(key_size), 1.F);
}

void RoundedHead::set_keys_and_values(const Block& keys, const Block& values) {
  const int64_t words = query_layout_.block_words;
  functions_.int16.rows({keys.row<float>(0), keys.row_stride, keys_, key_size_, words, ones_,
                         key_rows_, words, key_scales_});
  int64_t row = 0;
  for_each_block({0, keys_}, kKeyBlock, [&](Range block) {
    const Block from = block_at(values.row<float>(block.begin), 1, values.row_stride);
    functions_.copy(&from, block_at(turned_values_, kKeyBlock), value_size_, block.size());
    functions_.int16.rows({turned_values_, kKeyBlock, value_size_, block.size(),
                           layout_of(block.size()).block_words, ones_,
                           value_rows_ + (row * kValuePitch), kValuePitch, value_scales_ + row});
    row += value_size_;
  });
}

void RoundedHead::set_queries(const float* queries, int64_t lanes) {
  functions_.round_columns(block_at(queries, kQueryBlock), key_size_, lanes, queries_,
                           query_layout_);
}

void RoundedHead::score(Product p, Range keys) const {
  p.depth = p.a_row_stride = query_layout_.block_words;
  p.a = key_rows_ + (keys.begin * p.depth);
  p.scales = key_scales_ + keys.begin;
  p.b = queries_;
  p.b_panel_stride = query_layout_.panel_stride();
  functions_.int16.multiply(p);
}

void RoundedHead::add_values(Product p, int64_t block, Range keys, const float* weights) const {
  const ScaledLayout layout = layout_of(keys.size());
  functions_.round_columns(block_at(weights, kQueryBlock), keys.size(), p.columns, weights_,
                           layout);
  p.depth = layout.block_words;
  p.a = value_rows_ + (block * value_size_ * kValuePitch);
  p.a_row_stride = kValuePitch;
  p.scales = value_scales_ + (block * value_size_);
  p.b = weights_;
  p.b_panel_stride = layout.panel_stride();
  functions_.int16.multiply(p);
}

}  // namespace ingot::cpu
