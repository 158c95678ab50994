#pragma once

#include <sys/stat.h>

#include <string>

#include "onnx/import.h"
#include "runtime/source.h"

namespace ingot {

// An ONNX model that may be compiled again later, even after its file has been removed.
class OnnxFile {
 public:
  explicit OnnxFile(Source source);

  OnnxSource onnx() const { return {source_.path, source_.data.bytes}; }
  // Of the model and its external data, as they were when it was opened.
  const std::string& digest() const { return digest_; }
  // Throws if the model was overwritten in place, or its external data has changed.
  void require_unchanged() const;

 private:
  std::string read_digest() const;

  Source source_;
  struct stat status_{};
  std::string digest_;
};

}  // namespace ingot
