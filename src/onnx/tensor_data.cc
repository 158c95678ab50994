#include "onnx/tensor_data.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "core/checked.h"

namespace ingot::importer {
namespace {

namespace fs = std::filesystem;

struct OnnxType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By number.
constexpr auto kTypes = std::to_array<OnnxType>({
    {"undefined"},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn", DType::F8E4M3FN},
    {"float8e4m3fnuz", DType::F8E4M3FNUZ},
    {"float8e5m2", DType::F8E5M2},
    {"float8e5m2fnuz", DType::F8E5M2FNUZ},
    {"uint4", DType::U4},
    {"int4", DType::I4},
    {"float4e2m1", DType::F4E2M1},
    {"float8e8m0", DType::F8E8M0},
    {"uint2", DType::U2},
    {"int2", DType::I2},
});

const OnnxType& type_numbered(int64_t number) {
  return kTypes[number > 0 && number < std::ssize(kTypes) ? number : 0];
}

int64_t elements_in_a_byte(DType dtype) {
  if (dtype == DType::I2 || dtype == DType::U2) return 4;
  return dtype == DType::I4 || dtype == DType::U4 || dtype == DType::F4E2M1 ? 2 : 1;
}

int64_t stored_bytes(DType dtype, const Ints& dims) {
  if (std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; })) {
    throw InvalidModel("the shape {} has a negative size", to_string(dims));
  }
  return ceil_div(checked_mul(checked_product(dims), size_of(dtype)), elements_in_a_byte(dtype));
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

int64_t number_in(const std::map<std::string, std::string>& entries, const std::string& key,
                  int64_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  int64_t number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0) {
    throw InvalidModel("the {} {:?} of external data is not a size", key, text);
  }
  return number;
}

}  // namespace

std::optional<DType> dtype_numbered(int64_t number) { return type_numbered(number).dtype; }

int32_t onnx_number(DType dtype) {
  return static_cast<int32_t>(std::ranges::find(kTypes, dtype, &OnnxType::dtype) - kTypes.begin());
}

std::string onnx_type_name(int64_t number) { return std::string(type_numbered(number).name); }

std::string tensor_type_name(DType dtype) {
  return fmt::format("tensor({})", onnx_type_name(onnx_number(dtype)));
}

Tensor decode_tensor(DType dtype, Ints dims, std::string_view bytes,
                     std::shared_ptr<const void> owner) {
  const int64_t needed = stored_bytes(dtype, dims);
  if (std::ssize(bytes) != needed) {
    throw InvalidModel("{}{} takes {} bytes, but has {}", dtype, to_string(dims), needed,
                       bytes.size());
  }
  const int64_t packed = elements_in_a_byte(dtype);
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0;
  if (owner && packed == 1 && dtype != DType::Bool && is_aligned) {
    return {dtype, std::move(dims), bytes.data(), std::move(owner)};
  }
  Tensor tensor(dtype, std::move(dims));
  const std::span<uint8_t> out = tensor.mutable_values<uint8_t>();
  if (dtype == DType::Bool) {
    std::ranges::transform(bytes, out.begin(), [](char byte) { return byte != 0; });
  } else if (packed == 1) {
    std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.mutable_data()));
  } else {
    const int bits = packed == 2 ? 4 : 2;
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = (bytes[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
    }
  }
  return tensor;
}

Tensor densify(const Tensor& values, const Tensor& indices, Ints dims) {
  Tensor dense = Tensor::zeros(values.dtype(), std::move(dims));
  const Ints extents = indices.dims().size() == 1 ? Ints{dense.size()} : dense.dims();
  if (indices.dtype() != DType::I64 || indices.size() != values.size() * std::ssize(extents)) {
    throw InvalidModel("a sparse tensor's indices {} do not fit its values {}", indices.type(),
                       values.type());
  }
  const int64_t width = size_of(values.dtype());
  const int64_t* index = indices.values<int64_t>().data();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) throw InvalidModel("a sparse index is out of range");
      position = (position * extent) + *index++;
    }
    std::memcpy(dense.mutable_data() + (position * width), values.data() + (i * width), width);
  }
  return dense;
}

std::string ExternalData::resolve(const std::string& location) const {
  if (model_.empty()) {
    throw InvalidArgument("the model has external data in {:?}, so it must be loaded by its path",
                          location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  const auto refuse = [&] {
    return InvalidModel("external data {:?} is not a file in the model's folder", location);
  };
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") throw refuse();
  try {
    const fs::path folder = fs::absolute(model_).parent_path();
    const fs::path file = fs::canonical(folder / relative);
    // A download cache links both the model and its data into one folder of blobs.
    const bool is_beside = is_inside(file, fs::canonical(folder)) ||
                           is_inside(file, fs::weakly_canonical(model_).parent_path());
    if (!is_beside || !fs::is_regular_file(file)) throw refuse();
    return file.string();
  } catch (const fs::filesystem_error& error) {
    throw IoError("cannot read external data {:?}: {}", location, error.code().message());
  }
}

Tensor ExternalData::read(DType dtype, Ints dims,
                          const std::map<std::string, std::string>& entries) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (!files_.contains(location)) files_[location] = map_file(resolve(location));
  const auto& [bytes, owner] = files_[location];
  const int64_t offset = number_in(entries, "offset", 0);
  const int64_t length = number_in(entries, "length", stored_bytes(dtype, dims));
  if (length > std::ssize(bytes) - offset) {
    throw InvalidModel("external data {:?} has {} bytes, too few for {} at offset {}", location,
                       bytes.size(), length, offset);
  }
  const std::string_view data(reinterpret_cast<const char*>(bytes.data()) + offset, length);
  return decode_tensor(dtype, std::move(dims), data, owner);
}

}  // namespace ingot::importer
