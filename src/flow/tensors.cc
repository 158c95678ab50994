#include "flow/tensors.h"

#include "core/aligned_buffer.h"
#include "core/checked.h"
#include "core/shape.h"
#include "flow/errors.h"

namespace ingot::flow {

DType dtype_from(int64_t number) {
  if (number < 0 || number > static_cast<int>(last_value(DType{}))) {
    throw misuse("{} is not a dtype", number);
  }
  return static_cast<DType>(number);
}

int64_t byte_size(const Tensor& tensor) try {
  if (tensor.dims.size() > kMaxRank) {
    throw InvalidArgument("rank {} is past the limit of {}", tensor.dims.size(), kMaxRank);
  }
  return checked_mul(checked_product(tensor.dims), size_of(dtype_from(tensor.dtype)));
} catch (const std::exception& error) {
  throw misuse("tensor {:?}: {}", tensor.name, error.what());
}

std::byte* allocate(Tensor& tensor) {
  const auto buffer = std::make_shared<AlignedBuffer>(byte_size(tensor));
  tensor.data = {buffer, buffer->data()};
  return buffer->data();
}

Tensor copied(Tensor tensor, const void* data) {
  std::copy_n(static_cast<const std::byte*>(data), byte_size(tensor), allocate(tensor));
  return tensor;
}

Tensor Tensor::copy_of(const ingot_tensor& tensor) {
  if (tensor.rank < 0) throw misuse("a tensor's rank cannot be {}", tensor.rank);
  Tensor result{tensor.name != nullptr ? tensor.name : "",
                tensor.dtype,
                {tensor.dims, tensor.dims + tensor.rank}};
  if (tensor.device != INGOT_CPU || tensor.nbytes < static_cast<size_t>(byte_size(result))) {
    throw misuse("tensor {:?}: expected {} bytes on the CPU, got {} on device {}", result.name,
                 byte_size(result), tensor.nbytes, tensor.device);
  }
  return copied(std::move(result), tensor.data);
}

ingot_tensor Tensor::view() const {
  return {name.c_str(),
          dtype,
          static_cast<int32_t>(dims.size()),
          dims.data(),
          const_cast<void*>(data.get()),
          static_cast<size_t>(byte_size(*this)),
          INGOT_CPU};
}

}  // namespace ingot::flow
