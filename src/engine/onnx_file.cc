#include "engine/onnx_file.h"

#include <filesystem>

#include "engine/cache.h"

namespace ingot {

OnnxFile::OnnxFile(Source source) : source_(std::move(source)) {
  if (source_.data.bytes.empty()) {
    throw InvalidModel("{} is empty", source_.path.empty() ? "the model" : source_.path);
  }
  if (!source_.path.empty()) {
    source_.path = std::filesystem::absolute(source_.path);
    stat(source_.path.c_str(), &status_);
  }
  digest_ = read_digest();
}

void OnnxFile::require_unchanged() const {
  // Reading a mapping past the new end of its file would be fatal, so the size comes first.
  struct stat now{};
  const bool is_resized = stat(source_.path.c_str(), &now) == 0 && now.st_dev == status_.st_dev &&
                          now.st_ino == status_.st_ino && now.st_size != status_.st_size;
  if (is_resized || read_digest() != digest_) {
    throw IoError("cannot compile {} again: it has changed since it was loaded", source_.path);
  }
}

std::string OnnxFile::read_digest() const {
  std::string digest = digest_of(source_.data.bytes);
  for (const std::string& path : external_data_files(onnx())) {
    digest += digest_of(map_file(path).bytes);
  }
  return digest;
}

}  // namespace ingot
