// Opens a model of either format.
#pragma once

#include <memory>
#include <string_view>

#include "engine/options.h"
#include "runtime/model.h"
#include "runtime/source.h"

namespace ingot {

// Both keep the source for as long as they may have to compile it again.

// Compiles an ONNX model.
std::shared_ptr<Model> compile_model(Source source, const CompileOptions& options, int threads);

// Compiles a module that was built by hand.
std::shared_ptr<Model> compile_model(Module module, const CompileOptions& options, int threads);

// Opens a .ingot file, or compiles an ONNX model through the cache.
std::shared_ptr<Model> load_model(Source source, const CompileOptions& options, int threads,
                                  bool use_cache = true);

// The name and summary of each rewrite that these options know, in the order in which they run.
std::vector<std::pair<std::string, std::string>> list_rewrites(const CompileOptions& options);

// Tells apart builds whose compilers may differ.
std::string_view build_fingerprint();

}  // namespace ingot
