#include "graph/op.h"

#include <bit>
#include <cstring>

#include "graph/ops/all.h"

namespace ingot {
namespace {

bool is_small(const Tensor& tensor) { return tensor.nbytes() <= 256; }

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.nbytes())};
}

}  // namespace

bool operator==(const Attribute& a, const Attribute& b) {
  if (a.value.index() != b.value.index()) return false;
  const auto equal = [&]<class T>(const T& x) {
    const T& y = std::get<T>(b.value);
    if constexpr (std::is_same_v<T, Tensor>) {
      return x.dtype() == y.dtype() && x.dims() == y.dims() &&
             (is_small(x) ? bytes_of(x) == bytes_of(y) : x.data() == y.data());
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
    } else {
      return x == y;
    }
  };
  return std::visit(equal, a.value);
}

size_t hash_of(const Attribute& attribute) {
  const auto hash = []<class T>(const T& x) -> size_t {
    if constexpr (std::is_same_v<T, Tensor>) {
      return is_small(x) ? std::hash<std::string_view>()(bytes_of(x))
                         : std::hash<const void*>()(x.data());
    } else if constexpr (std::is_same_v<T, Dim>) {
      return x.hash();
    } else if constexpr (std::is_same_v<T, Attribute::List>) {
      size_t all = x.size();
      for (const Attribute& item : x) all = mix_hash(all, hash_of(item));
      return all;
    } else {
      return std::hash<T>()(x);
    }
  };
  return std::visit(hash, attribute.value);
}

Op make_op(std::string_view name, const Attribute& attributes) {
  Op result;
  const auto read = [&]<class T>() {
    T op;
    from_attribute(attributes, op);
    result = std::move(op);
  };
  if (!visit_op_named<StructuralOps>(name, read) && !visit_op_named<KernelOps>(name, read)) {
    throw InvalidModel("there is no primitive named {:?}", name);
  }
  return result;
}

}  // namespace ingot
