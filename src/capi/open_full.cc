#include "engine/c_graph.h"
#include "engine/engine.h"
#include "open.h"

namespace ingot::capi {
namespace {

CompileOptions parsed(Options options) {
  CompileOptions result;
  for (const auto& [key, value] : options) result.set(key, value != nullptr ? value : "");
  return result;
}

}  // namespace

std::shared_ptr<Model> load(Source source, Options options, int threads) {
  return load_model(std::move(source), parsed(options), threads);
}

std::shared_ptr<Model> compile(const char* path, Options options, int threads) {
  return compile_model(Source::of_file(path), parsed(options), threads);
}

ingot_graph* create_graph(Options options) { return new_c_graph(parsed(options)); }

std::shared_ptr<Model> compile(ingot_graph& graph, int threads) {
  const GraphBuilder& builder = builder_of(graph);
  return compile_model(builder.module(), builder.options(), threads);
}

void free_graph(ingot_graph* graph) { free_c_graph(graph); }

}  // namespace ingot::capi
