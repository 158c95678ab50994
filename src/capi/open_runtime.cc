#include "open.h"

namespace ingot::capi {
namespace {

[[noreturn]] void refuse() {
  throw Unsupported("the runtime-only library takes .ingot files: compile the model first");
}

}  // namespace

std::shared_ptr<Model> load(Source source, int threads) {
  if (source.path.ends_with(".onnx") && !has_ingot_magic(source.data.bytes)) refuse();
  return std::make_shared<Model>(read_module(std::move(source.data), source.path), threads);
}

std::shared_ptr<Model> compile(const char* /*path*/, std::span<const ingot_option> /*options*/,
                               int /*threads*/) {
  refuse();
}

}  // namespace ingot::capi
