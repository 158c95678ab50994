#include "extend/plugin.h"
#include "open.h"

namespace ingot::capi {
namespace {

[[noreturn]] void refuse() {
  throw Unsupported("the runtime-only library takes .ingot files: compile the model first");
}

}  // namespace

std::shared_ptr<Model> load(Source source, Options options, int threads) {
  if (source.path.ends_with(".onnx") && !has_ingot_magic(source.data.bytes)) refuse();
  Plugins plugins;
  for (const auto& [key, value] : options) {
    if (std::string_view(key) != "plugin" || value == nullptr) {
      throw InvalidArgument("option {}: a compiled model takes only the path of a plugin", key);
    }
    plugins.push_back(load_plugin(value));
  }
  StoredModule stored = read_module(std::move(source.data), source.path);
  link_operators(stored.module, plugins);
  return std::make_shared<Model>(std::move(stored), threads);
}

std::shared_ptr<Model> compile(const char* /*path*/, Options /*options*/, int /*threads*/) {
  refuse();
}

ingot_graph* create_graph(Options /*options*/) { refuse(); }
std::shared_ptr<Model> compile(ingot_graph& /*graph*/, int /*threads*/) { refuse(); }
void free_graph(ingot_graph* /*graph*/) {}

}  // namespace ingot::capi
