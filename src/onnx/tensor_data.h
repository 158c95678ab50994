// How ONNX stores the elements of a tensor, in the model or beside it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/file.h"
#include "core/tensor.h"

namespace ingot::importer {

// Between dtypes and ONNX's numbers for them. The name is ONNX's, such as "float".
std::optional<DType> dtype_numbered(int64_t number);
int32_t onnx_number(DType dtype);
std::string onnx_type_name(int64_t number);
// Such as "tensor(float)".
std::string tensor_type_name(DType dtype);

// Refers to `bytes` if there is an `owner` to keep them alive, and they need no unpacking or
// aligning.
Tensor decode_tensor(DType dtype, Ints dims, std::string_view bytes,
                     std::shared_ptr<const void> owner);

// `indices` are flat positions, or a row of coordinates for each value.
Tensor densify(const Tensor& values, const Tensor& indices, Ints dims);

// The files beside one model, each mapped once.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  // Throws InvalidModel unless the location leads to a file in the model's folder.
  std::string resolve(const std::string& location) const;
  // `entries` are the tensor's location, and perhaps its offset and length.
  Tensor read(DType dtype, Ints dims, const std::map<std::string, std::string>& entries);

 private:
  std::filesystem::path model_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace ingot::importer
