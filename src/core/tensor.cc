#include "core/tensor.h"

#include <cstring>

#include "core/aligned_buffer.h"
#include "core/checked.h"

namespace ingot {

Tensor::Tensor(DType dtype, Ints dims)
    : dtype_(dtype), dims_(std::move(dims)), size_(checked_product(dims_)) {
  auto buffer = std::make_shared<AlignedBuffer>(checked_mul(size_, size_of(dtype)));
  data_ = buffer->data();
  owner_ = std::move(buffer);
}

Tensor::Tensor(DType dtype, Ints dims, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      dims_(std::move(dims)),
      size_(checked_product(dims_)),
      data_(static_cast<std::byte*>(const_cast<void*>(data))),
      owner_(std::move(owner)) {}

Tensor Tensor::zeros(DType dtype, Ints dims) {
  Tensor tensor(dtype, std::move(dims));
  std::memset(tensor.mutable_data(), 0, tensor.nbytes());
  return tensor;
}

Tensor Tensor::scalar(DType dtype, double value) {
  Tensor tensor(dtype, {});
  visit_dtype(dtype, [&]<class T>() { tensor.mutable_values<T>()[0] = convert<T>(value); });
  return tensor;
}

double Tensor::as_double(int64_t index) const {
  return visit_dtype(dtype_, [&]<class T>() { return convert<double>(values<T>()[index]); });
}

int64_t Tensor::as_int(int64_t index) const {
  return visit_dtype(dtype_, [&]<class T>() { return convert<int64_t>(values<T>()[index]); });
}

Tensor Tensor::reshaped(Ints dims) const {
  Tensor result(dtype_, std::move(dims), data_, owner_);
  result.require_size(size_);
  return result;
}

void Tensor::require_size(int64_t size) const {
  if (size != size_) {
    throw InvalidModel("{} elements do not fill the shape {}", size, to_string(dims_));
  }
}

}  // namespace ingot
