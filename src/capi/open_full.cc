#include "engine/engine.h"
#include "open.h"

namespace ingot::capi {

std::shared_ptr<Model> load(Source source, int threads) {
  return load_model(std::move(source), {}, threads);
}

std::shared_ptr<Model> compile(const char* path, std::span<const ingot_option> options,
                               int threads) {
  CompileOptions parsed;
  for (const auto& [key, value] : options) {
    if (key == nullptr) throw InvalidArgument("an option's key is null");
    parsed.set(key, value != nullptr ? value : "");
  }
  return compile_model(Source::of_file(path), parsed, threads);
}

}  // namespace ingot::capi
