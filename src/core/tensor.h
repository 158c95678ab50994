#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace ingot {

// Dense, row-major data of a known size. Copies share the data, so fill a tensor before sharing it.
class Tensor {
 public:
  Tensor() = default;
  // Allocates without initialising.
  Tensor(DType dtype, Ints dims);
  // Refers to memory that `owner` keeps alive, such as a mapped file. A null owner borrows.
  Tensor(DType dtype, Ints dims, const void* data, std::shared_ptr<const void> owner);

  static Tensor zeros(DType dtype, Ints dims);
  // Rank 0. `dtype` is not a storage type.
  static Tensor scalar(DType dtype, double value);
  template <class T>
  static Tensor of(const std::vector<T>& values, Ints dims) {
    Tensor tensor(dtype_of<T>(), std::move(dims));
    tensor.require_size(std::ssize(values));
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    return of(values, {std::ssize(values)});
  }

  DType dtype() const { return dtype_; }
  const Ints& dims() const { return dims_; }
  TensorType type() const { return {dtype_, to_shape(dims_)}; }
  int64_t size() const { return size_; }
  int64_t nbytes() const { return size_ * size_of(dtype_); }

  const std::byte* data() const { return data_; }
  std::byte* mutable_data() { return data_; }
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  // One element, converted. The dtype is not a storage type.
  double as_double(int64_t index) const;
  int64_t as_int(int64_t index) const;

  Tensor reshaped(Ints dims) const;

 private:
  void require_size(int64_t size) const;

  DType dtype_ = DType::F32;
  Ints dims_{0};
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace ingot
