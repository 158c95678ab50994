// numpy's files.
#pragma once

#include <string>

#include "runtime/model.h"

namespace ingot::cli {

// The tensors of both may lie in the mapped file.
Tensor read_npy(const std::string& path);
// As numpy.savez writes it, without compression.
NamedTensors read_npz(const std::string& path);
// A dtype that numpy lacks is written as raw bytes of its width, as ml_dtypes does.
void write_npy(const std::string& path, const TensorView& tensor);

}  // namespace ingot::cli
