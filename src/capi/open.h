// The only things in which the full library and the runtime-only one differ.
#pragma once

#include <memory>
#include <span>

#include "ingot/plugin.h"
#include "runtime/model.h"
#include "runtime/source.h"

namespace ingot::capi {

// No key is null.
using Options = std::span<const ingot_option>;

std::shared_ptr<Model> load(Source source, Options options, int threads);
std::shared_ptr<Model> compile(const char* path, Options options, int threads);

ingot_graph* create_graph(Options options);
std::shared_ptr<Model> compile(ingot_graph& graph, int threads);
void free_graph(ingot_graph* graph);

}  // namespace ingot::capi
