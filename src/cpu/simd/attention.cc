#include "cpu/simd/attention.h"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors>
void weigh_columns(const RunningSoftmax& state, const KeyBlock& given, int64_t first,
                   bool is_first) {
  const Floats d;
  const KeyBlock block = given;
  const auto at = [&](float* matrix, int64_t row, int v) {
    return matrix + (row * kQueryBlock) + first + (v * kLanes);
  };
  Vector most[kVectors];
  unrolled<kVectors>(
      [&](int v) HWY_ATTR { most[v] = is_first ? splat(-INFINITY) : load(at(state.most, 0, v)); });
  for (int64_t key = 0; key < block.keys; ++key) {
    const float mask = block.mask != nullptr ? block.mask[key * block.mask_stride] : 0;
    unrolled<kVectors>([&](int v) HWY_ATTR {
      Vector score = load(at(block.scores, key, v));
      if (mask != 0) store(score = score + splat(mask), at(block.scores, key, v));
      most[v] = at_least(most[v], score);
    });
  }

  // While all of a query's scores are -inf, its weights are zero.
  Vector base[kVectors];
  Vector sums[kVectors];
  unrolled<kVectors>([&](int v) HWY_ATTR {
    base[v] = hn::IfThenZeroElse(hn::Eq(most[v], splat(-INFINITY)), most[v]);
    sums[v] = hn::Zero(d);
  });
  const auto weight_of = [&](Vector score, int v)
                             HWY_ATTR { return decay(d, (score - base[v]) * splat(kLog2E)); };
  const int64_t ahead_size = first == 0 ? block.ahead_size : 0;
  for (int64_t key = 0; key < block.keys; ++key) {
    for (int64_t i = 0; i < ahead_size; i += kPanelWidth) {
      __builtin_prefetch(block.ahead[0] + (key * block.ahead_stride[0]) + i, 0, 2);
      __builtin_prefetch(block.ahead[1] + (key * block.ahead_stride[1]) + i, 0, 2);
    }
    unrolled<kVectors>([&](int v) HWY_ATTR {
      const Vector weight = weight_of(load(at(block.scores, key, v)), v);
      store(weight, at(block.scores, key, v));
      sums[v] = sums[v] + weight;
    });
  }

  if (!is_first) {
    Vector fade[kVectors];
    unrolled<kVectors>([&](int v) HWY_ATTR {
      fade[v] = weight_of(load(at(state.most, 0, v)), v);
      sums[v] = hn::MulAdd(load(at(state.sums, 0, v)), fade[v], sums[v]);
    });
    float* values = state.values;
    for (int64_t row = 0, rows = state.value_size; row < rows; ++row) {
      unrolled<kVectors>(
          [&](int v) HWY_ATTR { store(load(at(values, row, v)) * fade[v], at(values, row, v)); });
    }
  }
  unrolled<kVectors>([&](int v) HWY_ATTR {
    store(most[v], at(state.most, 0, v));
    store(sums[v], at(state.sums, 0, v));
  });
}

void weigh(const RunningSoftmax& state, const KeyBlock& block, bool is_first) {
  constexpr int64_t kMost = HWY_REGISTERS >= 32 ? 4 : 2;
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

// Lane i of the result is the sum of the lanes of vector i.
template <int kCount>
HWY_INLINE Vector sum_each(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vector low = sum_each<kCount / 2>(vectors);
    const Vector high = sum_each<kCount / 2>(vectors + (kCount / 2));
    return hn::ConcatEven(Floats(), high, low) + hn::ConcatOdd(Floats(), high, low);
  }
}

void score_lone(const LoneQueries& given) {
  const LoneQueries p = given;
  for_each_vector(p.keys, [&](int64_t first, int64_t keys) HWY_ATTR {
    const float* k = p.k + (first * p.k_stride);
    const float* ahead = k + (kLanes * p.k_stride);
    for (int64_t query = 0; query < p.count; ++query) {
      Vector sums[kLanes] = {};
      for_each_vector(p.size, [&](int64_t i, int64_t lanes) HWY_ATTR {
        // The queries share the fetching of the next keys, so that memory is never idle.
        for (int64_t key = query; key < kLanes; key += p.count) {
          __builtin_prefetch(ahead + (key * p.k_stride) + i, 0, 2);
        }
        const Vector q = load(p.q + (query * p.q_stride) + i, lanes);
        unrolled<kLanes>([&](int key) HWY_ATTR {
          if (key >= keys) return;
          sums[key] = hn::MulAdd(load(k + (key * p.k_stride) + i, lanes), q, sums[key]);
        });
      });
      store(sum_each<kLanes>(sums) * splat(p.scale), p.scores + (query * p.keys) + first, keys);
    }
  });
}

AttentionFunctions pick_attention() { return {weigh, conclude, scale, score_lone}; }

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(pick_attention);
AttentionFunctions attention_functions() { return HWY_DYNAMIC_DISPATCH(pick_attention)(); }

}  // namespace ingot::cpu
#endif
