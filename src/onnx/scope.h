// The names that the nodes of one ONNX graph or function body can see.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/module.h"
#include "onnx/item.h"
#include "onnx/model_def.h"
#include "onnx/region.h"

namespace ingot {
struct Plugin;
}

namespace ingot::importer {

struct BlockedMatrix;

// What all the scopes of one import share.
struct Session {
  const ModelDef* model = nullptr;
  int64_t nodes_left = 0;  // bounds the work that nested functions, loops and branches multiply
  const std::vector<std::shared_ptr<const Plugin>>* plugins = nullptr;
  Ints example_sizes;         // a value for each symbol of the model's inputs, which come first
  bool has_examples = false;  // if not, those sizes are only typical
  Shape size_conditions;      // as in Module
  std::span<const StateLink> states;
};

// One expansion of a function.
struct Call {
  const NodeDef* node = nullptr;
  const FunctionDef* function = nullptr;
};

class Scope {
 public:
  Scope(Session& session, Region& region);
  // For a subgraph, which sees the names of `outer`. The region is that of `outer` or lies in it.
  Scope(const Scope& outer, Region& region);
  // For a function's body, which sees its caller's names only for the sake of a graph it is given.
  Scope(const Scope& caller, const Call& call);

  Session& session() const { return *session_; }
  Region& region() const { return *region_; }
  Builder& builder() const { return region_->builder(); }
  // Null outside a function.
  const Call* call() const { return call_; }
  int64_t opset(const std::string& domain) const;

  // False for the empty name, and for an input that a function's caller left out.
  bool has(const std::string& name) const;
  // As values of this scope's region.
  const Item& operator[](const std::string& name);
  void bind(const std::string& name, Item item) { bindings_[name] = {std::move(item)}; }
  // It is expanded to an item when that is first asked for.
  void bind(const std::string& name, BlockedMatrix matrix);
  void bind_nothing(const std::string& name) { bindings_[name] = {}; }
  // Null unless the name was bound to one.
  const BlockedMatrix* blocked(const std::string& name) const;

 private:
  struct Binding {
    std::optional<Item> item;
    std::shared_ptr<const BlockedMatrix> matrix;
  };

  Scope(const Scope& from, Region& region, const Scope* outer, const Call* call);
  // The innermost that binds the name.
  const Scope& owner_of(const std::string& name) const;

  Session* session_;
  Region* region_;
  const Scope* outer_ = nullptr;
  const Call* call_ = nullptr;
  int depth_ = 0;
  std::unordered_map<std::string, Binding> bindings_;
};

}  // namespace ingot::importer
