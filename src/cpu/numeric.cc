// Cumulate, Determinant and Random.
#include "graph/ops/numeric.h"

#include <atomic>
#include <numbers>
#include <random>

#include "cpu/combine.h"
#include "cpu/items.h"

namespace ingot::cpu {
namespace {

// x [outer, extent, inner] with dense rows. An item is one run along the axis.
template <class T, Reduce::Kind kKind>
void cumulate(bool exclusive, const Call& call, Range items) {
  const TensorRef& x = call.in[0];
  const int64_t extent = x.dim(1);
  const int64_t inner = x.dim(2);
  const int64_t stride = x.stride(1);
  const int64_t lag = exclusive ? 1 : 0;
  for_each_row(items, inner, [&](int64_t outer, Range columns) {
    const T* from = x.as<T>() + (outer * x.stride(0)) + columns.begin;
    T* to = call.out[0].as<T>() + (outer * extent * inner) + columns.begin;
    const int64_t count = columns.size();
    for (int64_t c = 0; c < count; ++c) to[c] = exclusive ? identity<kKind, T>() : from[c];
    if (inner == 1) {
      T total = *to;
      for (int64_t i = 1; i < extent; ++i) {
        to[i] = total = combine<kKind>(total, from[(i - lag) * stride]);
      }
      return;
    }
    for (int64_t i = 1; i < extent; ++i, to += inner) {
      const T* row = from + ((i - lag) * stride);
      for (int64_t c = 0; c < count; ++c) to[inner + c] = combine<kKind>(to[c], row[c]);
    }
  });
}

// Gaussian elimination with partial pivoting, which destroys the matrix.
double determinant(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* top = matrix + (k * n);
    double* pivot = top;
    for (double* row = top + n; row < matrix + (n * n); row += n) {
      if (std::abs(row[k]) > std::abs(pivot[k]) || std::isnan(row[k])) pivot = row;
    }
    if (pivot != top) {
      std::swap_ranges(top + k, top + n, pivot + k);
      product = -product;
    }
    product *= top[k];
    for (double* row = top + n; row < matrix + (n * n) && top[k] != 0; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t j = k + 1; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return product;
}

template <class T>
void determinants(const Call& call, Range items, std::byte* scratch) {
  const int64_t n = call.in[0].dim(-1);
  auto* matrix = reinterpret_cast<double*>(scratch);
  for (int64_t i = items.begin; i < items.end; ++i) {
    std::copy_n(call.in[0].as<T>() + (i * n * n), n * n, matrix);
    call.out[0].as<T>()[i] = static_cast<T>(determinant(matrix, n));
  }
}

// Number `position` of the SplitMix64 series that starts at `key`. Any thread can make any number.
uint64_t random_bits(uint64_t key, uint64_t position) {
  uint64_t bits = key + ((position + 1) * 0x9e3779b97f4a7c15U);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// An item is two numbers, since the Box-Muller transform makes normal ones in pairs.
template <class T>
void draw(bool normal, const Call& call, Range pairs) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  const uint64_t key = *call.in[0].as<uint64_t>();
  const int64_t size = call.out[0].size();
  const auto uniform = [key](int64_t position) {
    return static_cast<T>(static_cast<int64_t>(random_bits(key, position) >> (64 - kDigits))) /
           static_cast<T>(int64_t{1} << kDigits);
  };
  T* y = call.out[0].as<T>();
  for (int64_t i = 2 * pairs.begin; i < 2 * pairs.end; i += 2) {
    T first = uniform(i);
    T second = uniform(i + 1);
    if (normal) {
      const T radius = std::sqrt(-2 * std::log(1 - first));
      const T angle = 2 * std::numbers::pi_v<T> * second;
      first = radius * std::cos(angle);
      second = radius * std::sin(angle);
    }
    y[i] = first;
    if (i + 1 < size) y[i + 1] = second;
  }
}

}  // namespace

template <>
void lower(const Cumulate& op, Lowering& l) {
  const Operand x = l.dense_rows(around_axis(l, l.input(0), op.axis));
  const auto kernel = visit_dtype(x.dtype, [&]<class T>() {
    return op.product ? &cumulate<T, Reduce::Kind::Product> : &cumulate<T, Reduce::Kind::Sum>;
  });
  emit_items(l, {"Cumulate", {x}, {l.output(0)}}, x.dim(0) * x.dim(2), x.dim(1) * 2,
             [kernel, op](const Call& call, Range items, std::byte*) {
               kernel(op.exclusive, call, items);
             });
}

template <>
void lower(const Determinant& /*op*/, Lowering& l) {
  const Operand x = l.dense_input(0);
  const Dim elements = x.dim(-1) * x.dim(-1);
  emit_items(l, {"Determinant", {x}, {l.output(0)}, {}, elements * sizeof(double)},
             size_between(x.shape, 0, x.rank() - 2), elements * 8,
             x.dtype == DType::F32 ? determinants<float> : determinants<double>);
}

template <>
void lower(const Random& op, Lowering& l) {
  std::random_device device;
  const uint64_t seed = op.seeded ? op.seed : (uint64_t{device()} << 32) | device();
  const Operand key = l.temporary({DType::U64, {}});
  // All contexts of a model count their runs together, so that no two runs draw alike.
  emit_single(l, {.name = "Random key", .out = {key}},
              [seed, runs = std::make_shared<std::atomic<uint64_t>>()](const Call& call, Range,
                                                                       std::byte*) {
                *call.out[0].as<uint64_t>() = random_bits(seed, runs->fetch_add(1));
              });
  const auto kernel = op.type.dtype == DType::F32 ? draw<float> : draw<double>;
  emit_items(l, {"Random", {key}, {l.output(0)}}, ceil_div(element_count(op.type.shape), 2),
             op.normal ? 60 : 8,
             [kernel, normal = op.normal](const Call& call, Range pairs, std::byte*) {
               kernel(normal, call, pairs);
             });
}

}  // namespace ingot::cpu
