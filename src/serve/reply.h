// What the server answers, in the Open Inference Protocol.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/memory.h"
#include "serve/request.h"

namespace ingot::serve {

inline constexpr std::string_view kModelVersion = "1";

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::optional<size_t> json_length;  // where binary tensors follow the JSON
};

Reply error_reply(int status, std::string_view message);

// Throws Unsupported if the protocol cannot carry one of the tensors.
Reply metadata_reply(std::string_view model, const MemoryReport& tensors);

// `results` has every output that the request names.
Reply infer_reply(std::string_view model, const InferRequest& request,
                  const flow::Tensors& results);

}  // namespace ingot::serve
