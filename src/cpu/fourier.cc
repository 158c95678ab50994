#include <algorithm>

#include "cpu/fft.h"
#include "cpu/items.h"
#include "graph/ops/numeric.h"

namespace ingot::cpu {
namespace {

// Short signals are transformed side by side, as long as they stay in the cache.
constexpr int64_t kMostSignals = 8;
constexpr int64_t kCachedSamples = 8192;

template <class T>
void fourier(const Fourier& op, const FftPlan& plan, const Call& call, Range rows,
             double* scratch) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  const int64_t length = call.values[0];
  const bool is_half = op.inverse && op.one_sided;
  const int64_t given = std::min(x.dim(-2), is_half ? (length / 2) + 1 : length);
  const int64_t count = rows.size();
  const Signals signals = Signals::at(scratch, plan.size(), count);
  if (x.dim(-1) == 1) std::fill_n(signals.im, given * count, 0.0);
  for (int64_t s = 0; s < count; ++s) {
    for (int64_t part = 0; part < x.dim(-1); ++part) {
      const T* from =
          x.as<T>() + offset_of(rows.begin + s, x, 0, x.rank() - 2) + (part * x.stride(-1));
      double* to = (part == 0 ? signals.re : signals.im) + s;
      for (int64_t i = 0, step = x.stride(-2); i < given; ++i) to[i * count] = from[i * step];
    }
  }
  signals.clear(given, length);
  for (int64_t i = (length / 2) + 1; i < length && is_half; ++i) {
    for (int64_t s = 0; s < count; ++s) {
      signals.re[(i * count) + s] = signals.re[((length - i) * count) + s];
      signals.im[(i * count) + s] = -signals.im[((length - i) * count) + s];
    }
  }

  const Signals spare = Signals::at(scratch + (2 * plan.size() * count), plan.size(), count);
  const Signals result = op.inverse ? plan.transform(signals.swapped(), spare).swapped()
                                    : plan.transform(signals, spare);
  const double scale = op.inverse ? 1.0 / length : 1;
  T* to = y.as<T>() + (rows.begin * y.dim(-2) * y.dim(-1));
  for (int64_t s = 0; s < count; ++s) {
    for (int64_t i = s, end = y.dim(-2) * count; i < end; i += count) {
      *to++ = static_cast<T>(result.re[i] * scale);
      if (!is_half) *to++ = static_cast<T>(result.im[i] * scale);
    }
  }
}

}  // namespace

template <>
void lower(const Fourier& op, Lowering& l) {
  // Beyond this, a plan is made in each run, so that loading a model stays quick and small.
  constexpr int64_t kLongestKept = 1 << 16;
  const Operand x = l.input(0);
  const Dim size =
      op.length.is_constant() ? FftPlan::padded_size(op.length.value()) : 4 * op.length;
  constexpr int64_t kSampleBytes = 2 * sizeof(double);
  const Dim rows = size_between(x.shape, 0, x.rank() - 2);
  const Dim samples = min(size * min(rows, kMostSignals), max(size, kCachedSamples));
  Launch launch{"Fourier", {x}, {l.output(0)}, {op.length}, 2 * samples * kSampleBytes};
  std::shared_ptr<std::vector<double>> kept;
  if (op.length.is_constant() && op.length.value() <= kLongestKept) {
    kept = std::make_shared<std::vector<double>>(FftPlan::kWidth * size.value());
    std::vector<double> spare(2 * size.value());
    FftPlan(op.length.value(), kept->data()).fill(spare.data());
  } else {
    launch.in.push_back(l.temporary({DType::F64, {FftPlan::kWidth * size}}));
    emit_single(l, {"Fourier plan", {}, {launch.in[1]}, {op.length}, size * kSampleBytes},
                [](const Call& call, Range, std::byte* scratch) {
                  FftPlan(call.values[0], call.out[0].as<double>())
                      .fill(reinterpret_cast<double*>(scratch));
                });
  }
  const auto kernel = x.dtype == DType::F32 ? fourier<float> : fourier<double>;
  emit_items(l, std::move(launch), rows, size * 16,
             [op, kernel, kept](const Call& call, Range range, std::byte* scratch) {
               const FftPlan plan(call.values[0], kept ? kept->data() : call.in[1].as<double>());
               const int64_t most =
                   std::clamp<int64_t>(kCachedSamples / plan.size(), 1, kMostSignals);
               for_each_block(range, most, [&](Range block) {
                 kernel(op, plan, call, block, reinterpret_cast<double*>(scratch));
               });
             });
}

}  // namespace ingot::cpu
