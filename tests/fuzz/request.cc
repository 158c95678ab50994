// Parses the body of a request. A first line, if there is one, is the header with the JSON's
// length.
#include "serve/request.h"

#include "core/error.h"
#include "flow/tensors.h"
#include "fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  std::string_view body(reinterpret_cast<const char*>(data), size);
  std::optional<std::string_view> json_length;
  if (const size_t end = body.find('\n'); end != std::string_view::npos) {
    json_length = body.substr(0, end);
    body.remove_prefix(end + 1);
  }
  for (const auto& tensor : ingot::serve::parse_request(body, json_length).inputs) {
    ingot::fuzz::require_readable(tensor.data.get(), ingot::flow::byte_size(tensor));
  }
  return 0;
} catch (const ingot::InvalidArgument&) {
  return 0;
}
