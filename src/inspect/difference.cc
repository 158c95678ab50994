#include "inspect/difference.h"

#include <algorithm>
#include <cmath>

#include "runtime/cast.h"

namespace ingot {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
double distance(T a, T b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (!std::isfinite(a) || !std::isfinite(b)) return kInfinity;
  // Exact for 64-bit integers too.
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, long double>;
  return static_cast<double>(std::abs(static_cast<Wide>(a) - static_cast<Wide>(b)));
}

}  // namespace

int64_t count_nans(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return 0;
  const Tensor plain = computable(tensor);
  return visit_dtype(plain.dtype(), [&]<class T>() -> int64_t {
    return std::ranges::count_if(plain.values<T>(), [](T value) { return std::isnan(value); });
  });
}

Difference difference_of(std::string name, const Tensor& actual, const Tensor& expected) {
  Difference result{.name = std::move(name),
                    .type = actual.type(),
                    .expected_type = expected.type(),
                    .nans = count_nans(actual),
                    .expected_nans = count_nans(expected)};
  if (result.type != result.expected_type) {
    result.absolute = result.relative = kInfinity;
    return result;
  }
  const Tensor a = computable(actual);
  const Tensor b = computable(expected);
  double scale = 0;
  visit_dtype(a.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < a.size(); ++i) {
      const T value = b.values<T>()[i];
      result.absolute = std::max(result.absolute, distance(a.values<T>()[i], value));
      if (std::isfinite(value)) scale = std::max(scale, std::abs(static_cast<double>(value)));
    }
  });
  result.relative = result.absolute == 0 ? 0 : result.absolute / scale;
  return result;
}

}  // namespace ingot
