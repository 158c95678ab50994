// A length that is a power of two takes a radix-2 transform. Any other becomes a convolution of
// such a length with a chirp (Bluestein's algorithm). Both compute in float64.
#include <bit>
#include <cmath>
#include <numbers>

#include "cpu/items.h"
#include "graph/ops/numeric.h"

namespace ingot::cpu {
namespace {

// Complex numbers with their parts apart, so that loops over them vectorise.
struct Signal {
  double* re;
  double* im;

  static Signal at(double* memory, int64_t size) { return {memory, memory + size}; }
  // Transforming with the parts swapped is the inverse transform, without its scale.
  Signal swapped() const { return {im, re}; }

  void set_angle(int64_t i, double half_turns) const {
    re[i] = std::cos(std::numbers::pi * half_turns);
    im[i] = std::sin(std::numbers::pi * half_turns);
  }
  void multiply(const Signal& factors, int64_t size) const {
    for (int64_t i = 0; i < size; ++i) {
      const double real = (re[i] * factors.re[i]) - (im[i] * factors.im[i]);
      im[i] = (re[i] * factors.im[i]) + (im[i] * factors.re[i]);
      re[i] = real;
    }
  }
  void clear(int64_t begin, int64_t end) const {
    std::fill(re + begin, re + end, 0.0);
    std::fill(im + begin, im + end, 0.0);
  }
};

int64_t padded_size(int64_t length) {
  const auto n = static_cast<uint64_t>(length);
  return static_cast<int64_t>(std::has_single_bit(n) ? n : std::bit_ceil((2 * n) - 1));
}

// The padded size is below four times the length.
Dim bound_on_padded_size(const Dim& length) {
  return length.is_constant() ? padded_size(length.value()) : 4 * length;
}

void butterflies(const double* __restrict re, const double* __restrict im, int64_t half,
                 const Signal& roots, int64_t run, double* __restrict to_re,
                 double* __restrict to_im) {
  for (int64_t first = 0; first < half; first += run) {
    const double root_re = roots.re[first];
    const double root_im = roots.im[first];
    for (int64_t i = first; i < first + run; ++i) {
      const double a = re[i] - re[half + i];
      const double b = im[i] - im[half + i];
      to_re[first + i] = re[i] + re[half + i];
      to_im[first + i] = im[i] + im[half + i];
      to_re[first + run + i] = (a * root_re) - (b * root_im);
      to_im[first + run + i] = (a * root_im) + (b * root_re);
    }
  }
}

// What all transforms of one length share.
class Plan {
 public:
  // Doubles of memory for each element of the padded size.
  static constexpr int64_t kWidth = 5;

  Plan(int64_t length, double* memory)
      : length_(length),
        size_(padded_size(length)),
        roots_(Signal::at(memory, size_ / 2)),
        chirp_(Signal::at(memory + size_, size_)),
        filter_(Signal::at(memory + (3 * size_), size_)) {}

  int64_t size() const { return size_; }

  void fill(Signal spare) const {
    for (int64_t i = 0; i < size_ / 2; ++i) roots_.set_angle(i, -2.0 * i / size_);
    if (size_ == length_) return;
    filter_.clear(0, size_);
    for (int64_t i = 0; i < length_; ++i) {
      chirp_.set_angle(i, -static_cast<double>(i * i % (2 * length_)) / length_);
      const int64_t mirror = (size_ - i) % size_;
      filter_.re[i] = filter_.re[mirror] = chirp_.re[i] / size_;
      filter_.im[i] = filter_.im[mirror] = -chirp_.im[i] / size_;
    }
    radix2(filter_, spare);
  }

  // Both signals have room for size().
  void transform(Signal x, Signal spare) const {
    if (size_ == length_) return radix2(x, spare);
    x.multiply(chirp_, length_);
    x.clear(length_, size_);
    radix2(x, spare);
    x.multiply(filter_, size_);
    radix2(x.swapped(), spare);
    x.multiply(chirp_, length_);
  }

 private:
  // Stockham's ordering, which needs no bit reversal.
  void radix2(Signal x, Signal spare) const {
    Signal from = x;
    for (int64_t run = 1; run < size_; run *= 2) {
      butterflies(from.re, from.im, size_ / 2, roots_, run, spare.re, spare.im);
      std::swap(from, spare);
    }
    if (from.re == x.re) return;
    std::copy_n(from.re, size_, x.re);
    std::copy_n(from.im, size_, x.im);
  }

  int64_t length_;
  int64_t size_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;  // the transform of the chirp's conjugate, scaled for the inverse
};

template <class T>
void fourier(const Fourier& op, const Plan& plan, const Call& call, Range rows, double* scratch) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  const int64_t length = call.values[0];
  const bool is_half = op.inverse && op.one_sided;
  const int64_t given = std::min(x.dim(-2), is_half ? (length / 2) + 1 : length);
  const double scale = op.inverse ? 1.0 / length : 1;
  const Signal signal = Signal::at(scratch, plan.size());
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const T* from = x.as<T>() + offset_of(row, x, 0, x.rank() - 2);
    for (int64_t i = 0; i < given; ++i, from += x.stride(-2)) {
      signal.re[i] = *from;
      signal.im[i] = x.dim(-1) == 2 ? from[x.stride(-1)] : 0;
    }
    signal.clear(given, length);
    for (int64_t i = (length / 2) + 1; i < length && is_half; ++i) {
      signal.re[i] = signal.re[length - i];
      signal.im[i] = -signal.im[length - i];
    }
    plan.transform(op.inverse ? signal.swapped() : signal,
                   Signal::at(scratch + (2 * plan.size()), plan.size()));
    T* to = y.as<T>() + (row * y.dim(-2) * y.dim(-1));
    for (int64_t i = 0; i < y.dim(-2); ++i) {
      *to++ = static_cast<T>(signal.re[i] * scale);
      if (!is_half) *to++ = static_cast<T>(signal.im[i] * scale);
    }
  }
}

}  // namespace

template <>
void lower(const Fourier& op, Lowering& l) {
  // Beyond this, a plan is made in each run, so that loading a model stays quick and small.
  constexpr int64_t kLongestKept = 1 << 16;
  const Operand x = l.input(0);
  const Dim size = bound_on_padded_size(op.length);
  const Dim signal_bytes = size * 2 * sizeof(double);
  Launch launch{"Fourier", {x}, {l.output(0)}, {op.length}, 2 * signal_bytes};
  std::shared_ptr<std::vector<double>> kept;
  if (op.length.is_constant() && op.length.value() <= kLongestKept) {
    kept = std::make_shared<std::vector<double>>(Plan::kWidth * size.value());
    std::vector<double> spare(2 * size.value());
    Plan(op.length.value(), kept->data()).fill(Signal::at(spare.data(), size.value()));
  } else {
    launch.in.push_back(l.temporary({DType::F64, {Plan::kWidth * size}}));
    emit_single(l, {"Fourier plan", {}, {launch.in[1]}, {op.length}, signal_bytes},
                [](const Call& call, Range, std::byte* scratch) {
                  const Plan plan(call.values[0], call.out[0].as<double>());
                  plan.fill(Signal::at(reinterpret_cast<double*>(scratch), plan.size()));
                });
  }
  const auto kernel = x.dtype == DType::F32 ? fourier<float> : fourier<double>;
  emit_items(l, std::move(launch), size_between(x.shape, 0, x.rank() - 2), size * 20,
             [op, kernel, kept](const Call& call, Range rows, std::byte* scratch) {
               const Plan plan(call.values[0], kept ? kept->data() : call.in[1].as<double>());
               kernel(op, plan, call, rows, reinterpret_cast<double*>(scratch));
             });
}

}  // namespace ingot::cpu
