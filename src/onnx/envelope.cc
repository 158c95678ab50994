#include "onnx/envelope.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/error.h"

namespace ingot::importer {
namespace {

// The numbers of fields in onnx.proto.
constexpr uint64_t kModelGraph = 7;
constexpr uint64_t kGraphNode = 1;
constexpr uint64_t kGraphInitializer = 5;
constexpr uint64_t kTensorRawData = 9;

enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) refuse_damaged_model();
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(bytes, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  refuse_damaged_model();
}

// Gives the contents of each occurrence of one field, and appends all other fields to `others`.
std::vector<std::string_view> extract(std::string_view message, uint64_t field,
                                      std::string& others) {
  std::vector<std::string_view> contents;
  while (!message.empty()) {
    const std::string_view rest = message;
    const uint64_t tag = take_varint(message);
    std::string_view content;
    switch (tag & 7) {
      case Varint: take_varint(message); break;
      case Fixed64: take(message, 8); break;
      case Fixed32: take(message, 4); break;
      case Delimited: content = take(message, take_varint(message)); break;
      default: refuse_damaged_model();
    }
    if (tag == ((field << 3) | Delimited)) {
      contents.push_back(content);
    } else {
      others += rest.substr(0, rest.size() - message.size());
    }
  }
  return contents;
}

}  // namespace

Envelope::Envelope(std::string_view bytes) {
  const std::vector<std::string_view> graphs = extract(bytes, kModelGraph, model);
  if (graphs.empty()) refuse_damaged_model();
  // Protobuf merges the occurrences of a message, and keeps the last of any other field.
  for (const std::string_view part : graphs) {
    for (const std::string_view tensor : extract(part, kGraphInitializer, graph)) {
      Initializer& initializer = initializers.emplace_back();
      for (const std::string_view data : extract(tensor, kTensorRawData, initializer.tensor)) {
        initializer.raw_data = data;
      }
    }
  }
}

bool Envelope::mentions(std::string_view text) const {
  const auto is_in = [&](const std::string& bytes) {
    return memmem(bytes.data(), bytes.size(), text.data(), text.size()) != nullptr;
  };
  return is_in(model) || is_in(graph) ||
         std::ranges::any_of(initializers, is_in, &Initializer::tensor);
}

int64_t Envelope::node_count() const {
  std::string others;
  return std::ssize(extract(graph, kGraphNode, others));
}

void refuse_damaged_model() { throw InvalidModel("this is not an ONNX model, or it is damaged"); }

}  // namespace ingot::importer
