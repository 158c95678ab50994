// Between the public tensors and the library's own.
#pragma once

#include "core/dtype.h"
#include "ingot/flow.hpp"

namespace ingot::flow {

// Throws if the number is no dtype.
DType dtype_from(int64_t number);

// Throws unless the dtype, rank and dims are valid.
int64_t byte_size(const Tensor& tensor);

// Gives the tensor uninitialised data of its own, for the caller to fill.
std::byte* allocate(Tensor& tensor);

// With data of its own.
Tensor copied(Tensor tensor, const void* data);

}  // namespace ingot::flow
