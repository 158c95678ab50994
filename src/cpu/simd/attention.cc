#include "cpu/simd/attention.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"
#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors>
void weigh_columns(const RunningSoftmax& state, const KeyBlock& given, int64_t first,
                   bool is_first) {
  const KeyBlock block = given;
  const auto at = [&](float* matrix, int64_t row) { return matrix + (row * kQueryBlock) + first; };
  auto most = group_of<kVectors>([&](int v) INLINED {
    return is_first ? splat(-INFINITY) : load(at(state.most, 0) + (v * kLanes));
  });
  for (int64_t key = 0; key < block.keys; ++key) {
    const float mask = block.mask != nullptr ? block.mask[key * block.mask_stride] : 0;
    auto scores = load_group<kVectors>(at(block.scores, key));
    if (mask != 0) store_group(scores = scores + mask, at(block.scores, key));
    most =
        each([](Vector old, Vector score) INLINED { return at_least(old, score); }, most, scores);
  }

  // While all of a query's scores are -inf, its weights are zero.
  const auto base = group_of<kVectors>([&](int v) INLINED {
    return hn::IfThenZeroElse(hn::Eq(most.at[v], splat(-INFINITY)), most.at[v]);
  });
  const auto weights_of = [&](const float* scores) INLINED {
    return decay((load_group<kVectors>(scores) - base) * kLog2E);
  };
  auto sums = group_of<kVectors>([](int /*v*/) INLINED { return splat(0); });
  const int64_t ahead_size = first == 0 ? block.ahead_size : 0;
  for (int64_t key = 0; key < block.keys; ++key) {
    for (int64_t i = 0; i < ahead_size; i += kPanelWidth) {
      __builtin_prefetch(block.ahead[0] + (key * block.ahead_stride[0]) + i, 0, 2);
      __builtin_prefetch(block.ahead[1] + (key * block.ahead_stride[1]) + i, 0, 2);
    }
    const auto weights = weights_of(at(block.scores, key));
    store_group(weights, at(block.scores, key));
    sums = sums + weights;
  }

  if (!is_first) {
    const auto fade = weights_of(at(state.most, 0));
    sums = mul_add(load_group<kVectors>(at(state.sums, 0)), fade, sums);
    float* values = state.values;
    for (int64_t row = 0, rows = state.value_size; row < rows; ++row) {
      store_group(load_group<kVectors>(at(values, row)) * fade, at(values, row));
    }
  }
  store_group(most, at(state.most, 0));
  store_group(sums, at(state.sums, 0));
}

void weigh(const RunningSoftmax& state, const KeyBlock& block, bool is_first) {
  constexpr int64_t kMost = HWY_NATIVE_FMA ? 4 : 2;
  static constexpr std::array kByVectors{weigh_columns<1>, weigh_columns<2>,
                                         weigh_columns<HWY_MIN(3, kMost)>, weigh_columns<kMost>};
  for (int64_t first = 0; first < state.queries; first += kMost * kLanes) {
    kByVectors[HWY_MIN(kMost - 1, (state.queries - first - 1) / kLanes)](state, block, first,
                                                                         is_first);
  }
}

void conclude(const RunningSoftmax& state, bool zero_nan_rows) {
  for (int64_t first = 0; first < state.queries; first += kLanes) {
    const Vector sum = load(state.sums + first);
    const Vector gain = splat(1) / sum;
    const auto is_kept = zero_nan_rows ? hn::Gt(sum, splat(0)) : hn::FirstN(Floats(), kLanes);
    float* values = state.values + first;
    for (int64_t row = state.value_size; row != 0; --row, values += kQueryBlock) {
      store(hn::IfThenElseZero(is_kept, load(values) * gain), values);
    }
  }
}

void scale(float* matrix, int64_t rows, int64_t queries, float factor) {
  for (; rows != 0; --rows, matrix += kQueryBlock) {
    for (int64_t i = 0; i < queries; i += kLanes) {
      store(load(matrix + i) * splat(factor), matrix + i);
    }
  }
}

// Reads the keys in order, and has the values on their way meanwhile.
template <int kHeads>
void score_heads(const LoneQueries& given, float scale) {
  const LoneQueries p = given;
  Vector products[kHeads][kLanes] = {};
  for (int64_t first = 0; first < p.keys; first += kLanes) {
    const int64_t keys = HWY_MIN(kLanes, p.keys - first);
    for (int64_t key = 0; key < keys; ++key) {
      Vector sums[kHeads] = {};
      for_each_vector(p.k.size, [&](int64_t i, int64_t lanes) INLINED {
        __builtin_prefetch(p.v[first + key] + i, 0, 2);
        __builtin_prefetch(p.k[first + key + kLanes] + i, 0, 2);
        const Vector k = load(p.k[first + key] + i, lanes);
        unrolled<kHeads>([&](int head) INLINED {
          sums[head] = hn::MulAdd(load(p.q[head] + i, lanes), k, sums[head]);
        });
      });
      unrolled<kHeads>([&](int head) INLINED { products[head][key] = sums[head]; });
    }
#pragma GCC unroll 16
    for (int head = 0; head < kHeads; ++head) {
      store(sums_of_lanes(products[head]) * splat(scale), p.scores + (head * p.keys) + first, keys);
    }
  }
}

void score_lone(const LoneQueries& p, float scale) {
  static constexpr std::array kByHeads{score_heads<1>, score_heads<2>, score_heads<3>,
                                       score_heads<kMostLoneHeads>};
  kByHeads[p.heads - 1](p, scale);
}

template <int kHeads, int kVectors>
HWY_INLINE void mix_columns(const LoneQueries& p, int64_t first, int64_t lanes, float* to,
                            int64_t to_stride) {
  Vector sums[kHeads][kVectors] = {};
  for (int64_t key = 0; key < p.keys; ++key) {
    unrolled<kVectors>([&](int v) INLINED {
      const Vector value = load(p.v[key] + first + (v * kLanes), lanes);
      unrolled<kHeads>([&](int head) INLINED {
        sums[head][v] = hn::MulAdd(splat(p.scores[(head * p.keys) + key]), value, sums[head][v]);
      });
    });
  }
  finish_tile(sums, {}, 0, first, to, to_stride, kHeads, lanes);
}

template <int kHeads>
void mix_heads(const LoneQueries& p, float* to, int64_t to_stride) {
  constexpr int kVectors = HWY_REGISTERS >= 32 || kHeads <= 2 ? 4 : 2;
  int64_t first = 0;
  for (; first + (kVectors * kLanes) <= p.v.size; first += kVectors * kLanes) {
    mix_columns<kHeads, kVectors>(p, first, kLanes, to, to_stride);
  }
  for (; first < p.v.size; first += kLanes) {
    mix_columns<kHeads, 1>(p, first, p.v.size - first, to, to_stride);
  }
}

void mix_lone(const LoneQueries& p, float* to, int64_t to_stride) {
  static constexpr std::array kByHeads{mix_heads<1>, mix_heads<2>, mix_heads<3>,
                                       mix_heads<kMostLoneHeads>};
  kByHeads[p.heads - 1](p, to, to_stride);
}

AttentionFunctions pick_attention() { return {weigh, conclude, scale, score_lone, mix_lone}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_attention);
AttentionFunctions attention_functions() { return HWY_DYNAMIC_DISPATCH(pick_attention)(); }

}  // namespace ingot::cpu
#endif
