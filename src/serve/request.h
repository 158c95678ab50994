// The body of an inference request, in the Open Inference Protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/flow.hpp"

namespace ingot::serve {

inline constexpr size_t kMostNesting = 32;    // of JSON
inline constexpr size_t kMostTensors = 4096;  // inputs, and outputs

struct InferRequest {
  struct Output {
    std::string name;
    bool is_binary = false;
  };

  std::optional<std::string> id;
  flow::Tensors inputs;
  std::vector<Output> outputs;  // none asks for all
  bool wants_binary = false;    // for those
};

// `json_length` is the header Inference-Header-Content-Length: binary tensors follow that much
// JSON. Anything malformed is an InvalidArgument. Time and memory are linear in the body's size.
InferRequest parse_request(std::string_view body, std::optional<std::string_view> json_length);

}  // namespace ingot::serve
