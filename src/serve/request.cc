#include "serve/request.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "core/checked.h"
#include "flow/tensors.h"
#include "runtime/cast.h"
#include "serve/datatypes.h"

namespace ingot::serve {
namespace {

using Element = simdjson::dom::element;
using Array = simdjson::dom::array;
using Object = simdjson::dom::object;

template <class T>
T as(Element element, std::string_view what) {
  T value{};
  if (element.get(value) == simdjson::SUCCESS) return value;
  const char* kind = std::is_same_v<T, Object>     ? "an object"
                     : std::is_same_v<T, Array>    ? "an array"
                     : std::is_same_v<T, bool>     ? "true or false"
                     : std::is_same_v<T, double>   ? "a number"
                     : std::is_same_v<T, uint64_t> ? "an integer of 0 or more"
                     : std::is_same_v<T, int64_t>  ? "an integer"
                                                   : "a string";
  throw InvalidArgument("{} must be {}", what, kind);
}

// Null counts as left out.
template <class T>
std::optional<T> find(const std::optional<Object>& object, std::string_view key) {
  Element element;
  if (!object || (*object)[key].get(element) != simdjson::SUCCESS || element.is_null()) return {};
  return as<T>(element, key);
}

template <class T>
T require(const Object& object, std::string_view key) {
  if (const std::optional<T> value = find<T>(object, key)) return *value;
  throw InvalidArgument("{} is missing", key);
}

// Ignoring these would give an answer that the client does not expect.
std::optional<Object> parameters_of(const Object& object) {
  const std::optional<Object> parameters = find<Object>(object, "parameters");
  for (const std::string_view key : {"classification", "shared_memory_region"}) {
    if (parameters && (*parameters)[key].error() == simdjson::SUCCESS) {
      throw InvalidArgument("this server does not take the parameter {}", key);
    }
  }
  return parameters;
}

template <class T>
T value_of(Element element) {
  if constexpr (std::is_same_v<T, bool>) {
    return as<bool>(element, "each value");
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto value = as<double>(element, "each value");
    if (std::isfinite(static_cast<T>(value))) return static_cast<T>(value);
    throw InvalidArgument("{} is out of the datatype's range", value);
  } else {
    const auto value =
        as<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(element, "each value");
    if (std::in_range<T>(value)) return static_cast<T>(value);
    throw InvalidArgument("{} is out of the datatype's range", value);
  }
}

// Reads arrays that nest as `dims` say, and returns where the next value goes.
template <class T>
T* read_values(Array array, std::span<const int64_t> dims, T* to) {
  int64_t count = 0;
  for (const Element element : array) {
    if (++count > dims[0]) break;
    if (dims.size() == 1) {
      *to++ = value_of<T>(element);
    } else {
      to = read_values(as<Array>(element, "each row"), dims.subspan(1), to);
    }
  }
  if (count != dims[0]) {
    throw InvalidArgument("an array of data has {} than the {} items that the shape asks for",
                          count < dims[0] ? "fewer" : "more", dims[0]);
  }
  return to;
}

Ints dims_of(Array shape) {
  // An empty tensor costs its sender nothing, but a model may make much of its other dims.
  constexpr int64_t kMostOfEmpty = 1 << 20;
  if (shape.size() > kMaxRank) throw InvalidArgument("the rank is past the limit of {}", kMaxRank);
  Ints dims;
  int64_t extent = 1;
  for (const Element element : shape) {
    const int64_t dim = dims.emplace_back(as<int64_t>(element, "each dim"));
    if (dim < 0) throw InvalidArgument("a dim cannot be {}", dim);
    if (__builtin_mul_overflow(extent, std::max<int64_t>(dim, 1), &extent)) extent = kUnbounded;
  }
  if (extent > (std::ranges::contains(dims, 0) ? kMostOfEmpty : kUnbounded / 16)) {
    throw InvalidArgument("the shape {} is too large", to_string(dims));
  }
  return dims;
}

class InputReader {
 public:
  InputReader(std::string_view json, std::string_view binary)
      : values_left_(std::ssize(json) / 2), binary_(binary) {}

  void read(const Object& input, flow::Tensor& tensor) {
    const DType dtype = datatype_named(require<std::string_view>(input, "datatype"));
    tensor.dtype = static_cast<ingot_dtype>(dtype);
    tensor.dims = dims_of(require<Array>(input, "shape"));
    const auto size = find<int64_t>(parameters_of(input), "binary_data_size");
    const auto data = find<Array>(input, "data");
    if (size.has_value() == data.has_value()) {
      throw InvalidArgument("expected either data or the parameter binary_data_size");
    }
    data ? read_json(*data, dtype, tensor) : read_binary(*size, dtype, tensor);
  }

  size_t bytes_left() const { return binary_.size(); }

 private:
  void read_binary(int64_t size, DType dtype, flow::Tensor& tensor) {
    if (size != flow::byte_size(tensor)) {
      throw InvalidArgument("binary_data_size is {}, but the shape and datatype make {} bytes",
                            size, flow::byte_size(tensor));
    }
    if (size > std::ssize(binary_)) {
      throw InvalidArgument("expected {} bytes of binary data, but {} are left", size,
                            binary_.size());
    }
    const std::string_view bytes = binary_.substr(0, size);
    binary_.remove_prefix(size);
    if (dtype == DType::Bool && bytes.find_first_not_of("\0\1", 0, 2) != std::string_view::npos) {
      throw InvalidArgument("each byte of a BOOL must be 0 or 1");
    }
    tensor = flow::copied(std::move(tensor), bytes.data());
  }

  void read_json(Array data, DType dtype, flow::Tensor& tensor) {
    const int64_t count = checked_product(tensor.dims);
    // Before anything is allocated: a value and its comma take two bytes.
    values_left_ -= count;
    if (values_left_ < 0) {
      throw InvalidArgument("the data has fewer than the {} items that the shape asks for", count);
    }
    const bool is_nested =
        tensor.dims.size() > 1 && data.begin() != data.end() && (*data.begin()).is_array();
    Tensor values(is_storage_only(dtype) ? DType::F32 : dtype, tensor.dims);
    visit_dtype(values.dtype(), [&]<class T>() {
      read_values(data, is_nested ? tensor.dims : Ints{count}, values.mutable_values<T>().data());
    });
    const auto owner = std::make_shared<Tensor>(cast_tensor(values, dtype));
    tensor.data = {owner, owner->data()};
  }

  int64_t values_left_;
  std::string_view binary_;
};

// Calls `visit(name, object)` for each.
template <class Visit>
void for_each_tensor(Array list, std::string_view role, const Visit& visit) {
  if (list.size() > kMostTensors) {
    throw InvalidArgument("the number of {}s is past the limit of {}", role, kMostTensors);
  }
  std::set<std::string_view> names;
  for (const Element element : list) {
    const auto object = as<Object>(element, role);
    const auto name = with_context(role, [&] { return require<std::string_view>(object, "name"); });
    with_context(fmt::format("{} {:?}", role, name), [&] {
      if (!names.insert(name).second) throw InvalidArgument("it is given twice");
      visit(std::string(name), object);
    });
  }
}

size_t json_size(std::string_view body, std::optional<std::string_view> header) {
  if (!header) return body.size();
  size_t size = 0;
  const auto [end, problem] = std::from_chars(header->begin(), header->end(), size);
  if (problem != std::errc() || end != header->end() || size > body.size()) {
    throw InvalidArgument("Inference-Header-Content-Length must be a number up to {}, not {:?}",
                          body.size(), *header);
  }
  return size;
}

}  // namespace

InferRequest parse_request(std::string_view body, std::optional<std::string_view> json_length) {
  const std::string_view json = body.substr(0, json_size(body, json_length));
  simdjson::dom::parser parser;
  Element root;
  simdjson::error_code problem = parser.allocate(json.size(), kMostNesting + 1);
  if (problem == simdjson::SUCCESS) problem = parser.parse(json.data(), json.size()).get(root);
  if (problem == simdjson::MEMALLOC) throw std::bad_alloc();
  if (problem == simdjson::DEPTH_ERROR) {
    throw InvalidArgument("the JSON nests past the limit of {} levels", kMostNesting);
  }
  if (problem != simdjson::SUCCESS) {
    throw InvalidArgument("the request is not valid JSON: {}", simdjson::error_message(problem));
  }

  const auto top = as<Object>(root, "the request");
  InferRequest request;
  request.id = find<std::string_view>(top, "id");
  request.wants_binary = find<bool>(parameters_of(top), "binary_data_output").value_or(false);

  InputReader reader(json, body.substr(json.size()));
  for_each_tensor(require<Array>(top, "inputs"), "input",
                  [&](std::string name, const Object& input) {
                    reader.read(input, request.inputs.emplace_back(std::move(name)));
                  });
  if (reader.bytes_left() != 0) {
    throw InvalidArgument("{} bytes of binary data belong to no input", reader.bytes_left());
  }
  if (const auto outputs = find<Array>(top, "outputs")) {
    for_each_tensor(*outputs, "output", [&](std::string name, const Object& output) {
      const auto is_binary = find<bool>(parameters_of(output), "binary_data");
      request.outputs.push_back({std::move(name), is_binary.value_or(request.wants_binary)});
    });
  }
  return request;
}

}  // namespace ingot::serve
