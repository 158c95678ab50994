// An ONNX file cut into its weights and the messages around them, before protobuf parses any of it.
// Protobuf would copy each weight into a string, whose small pages are slow to fault in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::importer {

struct Envelope {
  struct Initializer {
    std::string tensor;  // a TensorProto without its raw_data
    std::optional<std::string_view> raw_data;
  };

  // Refers to `bytes`, a ModelProto. Throws InvalidModel if they are not one.
  explicit Envelope(std::string_view bytes);

  // Whether the text occurs anywhere but in raw data.
  bool mentions(std::string_view text) const;
  int64_t node_count() const;

  std::string model;  // a ModelProto without its graph
  std::string graph;  // a GraphProto without its initializers
  std::vector<Initializer> initializers;
};

[[noreturn]] void refuse_damaged_model();

}  // namespace ingot::importer
