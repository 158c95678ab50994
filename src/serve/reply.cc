#include "serve/reply.h"

#include <fmt/compile.h>
#include <fmt/ranges.h>

#include <cmath>

#include "flow/tensors.h"
#include "inspect/text.h"
#include "runtime/cast.h"
#include "serve/datatypes.h"

namespace ingot::serve {
namespace {

// The members that describe a tensor.
std::string description(std::string_view name, DType dtype, std::span<const int64_t> dims) {
  return fmt::format(R"("name":{},"datatype":"{}","shape":[{}])", json_string(name),
                     datatype_name(dtype), fmt::join(dims, ","));
}

std::string descriptions(std::span<const TensorDesc> tensors) {
  std::vector<std::string> all;
  for (const auto& [port, shape, size] : tensors) {
    Ints dims;
    for (const DimDesc& dim : shape.value_or(std::vector<DimDesc>(1))) {
      dims.push_back(dim.range.lo == dim.range.hi ? dim.range.lo : -1);
    }
    all.push_back(
        "{" + with_context(port.name, [&] { return description(port.name, port.dtype, dims); }) +
        "}");
  }
  return fmt::format("[{}]", fmt::join(all, ","));
}

// Floats get the fewest digits that read back the same.
template <class T>
void append_value(T value, std::string& text) {
  if (std::isfinite(value)) {
    std::array<char, 32> digits;
    text.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value));
  } else {
    text += std::isnan(value) ? "NaN" : std::signbit(value) ? "-Infinity" : "Infinity";
  }
}

void append_values(const flow::Tensor& result, std::string& text) {
  const Tensor values =
      computable({flow::dtype_from(result.dtype), result.dims, result.data.get(), nullptr});
  visit_dtype(values.dtype(), [&]<class T>() {
    for (const T value : values.values<T>()) {
      append_value(value, text);
      text += ',';
    }
  });
  if (values.size() != 0) text.pop_back();
}

}  // namespace

Reply error_reply(int status, std::string_view message) {
  constexpr size_t kLongest = 2000;  // as it may quote the request
  return {status, fmt::format(R"({{"error":{}}})", json_string(message.substr(0, kLongest)))};
}

Reply metadata_reply(std::string_view model, const MemoryReport& tensors) {
  return {.body = fmt::format(
              R"({{"name":{},"versions":["{}"],"platform":"ingot","inputs":{},"outputs":{}}})",
              json_string(model), kModelVersion, descriptions(tensors.inputs),
              descriptions(tensors.outputs))};
}

Reply infer_reply(std::string_view model, const InferRequest& request,
                  const flow::Tensors& results) {
  Reply reply;
  std::string& text = reply.body;
  text = fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)", json_string(model),
                     kModelVersion,
                     request.id ? fmt::format(R"("id":{},)", json_string(*request.id)) : "");
  std::vector<const flow::Tensor*> binary;
  const auto append = [&](const flow::Tensor& result, bool is_binary) {
    text += text.back() == '[' ? "{" : ",{";
    text += description(result.name, flow::dtype_from(result.dtype), result.dims);
    if (is_binary) {
      text += fmt::format(R"(,"parameters":{{"binary_data_size":{}}}}})", flow::byte_size(result));
      binary.push_back(&result);
    } else {
      text += R"(,"data":[)";
      append_values(result, text);
      text += "]}";
    }
  };
  if (request.outputs.empty()) {
    for (const flow::Tensor& result : results) append(result, request.wants_binary);
  }
  for (const auto& [name, is_binary] : request.outputs) {
    append(*std::ranges::find(results, name, &flow::Tensor::name), is_binary);
  }
  text += "]}";
  if (binary.empty()) return reply;

  reply.json_length = text.size();
  reply.content_type = "application/octet-stream";
  for (const flow::Tensor* result : binary) {
    text.append(static_cast<const char*>(result->data.get()), flow::byte_size(*result));
  }
  return reply;
}

}  // namespace ingot::serve
