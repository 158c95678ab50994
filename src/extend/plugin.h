// Custom operators and rewrites, and how a graph comes to use them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "graph/module.h"
#include "graph/ops/custom.h"
#include "plan/kernel.h"

struct ingot_rewrite;

namespace ingot {

// The engine's parallel-for.
class Team {
 public:
  using Loop = std::function<void(Range items, std::byte* thread_scratch)>;

  virtual ~Team() = default;
  virtual void share(int64_t items, double cycles_each, const Loop& loop) = 0;
};

struct CustomCall {
  std::span<const TensorRef> in;
  std::span<const TensorRef> out;
  std::span<int64_t> sizes;  // to be set, one for each bounded axis
  std::byte* scratch;
  Team& team;
};

struct CustomOperator {
  // Each context has its own copy.
  using Compute = std::function<void(const CustomCall&)>;

  std::string name;  // with its domain
  int64_t version = 0;
  bool takes_strides = false;
  std::function<Signature(const Types&, const Settings&)> infer;
  std::function<Compute(const Settings&, const Signature&)> instantiate;
};

struct Plugin {
  std::vector<CustomOperator> operators;
  std::vector<const ingot_rewrite*> rewrites;
  std::string digest;  // of its code; empty if that cannot be told, which rules out the cache
};
using Plugins = std::vector<std::shared_ptr<const Plugin>>;

// Runs the library's code. It stays loaded, so the same path gives the same plug-in from then on.
std::shared_ptr<const Plugin> load_plugin(const std::string& path);

// From the first plug-in that has it. Null if none does.
const CustomOperator* find_custom(const Plugins& plugins, std::string_view name);

// Gives the operator's outputs, cut to the sizes that the data decides.
Values add_custom(Builder& b, SymbolTable& symbols, const CustomOperator& op, Settings settings,
                  const Values& inputs);

// Gives the custom operators of a module that was read from a file their code.
void link_operators(Module& module, const Plugins& plugins);

// Throws unless all the shape's symbols are those of this table.
void require_own_symbols(const Shape& shape, const SymbolTable& symbols);

}  // namespace ingot
