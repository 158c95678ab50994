#include "onnx/scope.h"

#include <algorithm>

#include "onnx/blocked.h"

namespace ingot::importer {
namespace {

bool passes_graph(const NodeDef& node) {
  return std::ranges::any_of(node.attributes, &AttributeDef::graph);
}

}  // namespace

Scope::Scope(Session& session, Region& region) : session_(&session), region_(&region) {}

Scope::Scope(const Scope& outer, Region& region) : Scope(outer, region, &outer, outer.call_) {}

Scope::Scope(const Scope& caller, const Call& call)
    : Scope(caller, *caller.region_, passes_graph(*call.node) ? &caller : nullptr, &call) {}

Scope::Scope(const Scope& from, Region& region, const Scope* outer, const Call* call)
    : session_(from.session_),
      region_(&region),
      outer_(outer),
      call_(call),
      depth_(from.depth_ + 1) {
  constexpr int kMaxDepth = 128;
  if (depth_ > kMaxDepth) {
    throw Unsupported("functions and subgraphs nest past the limit of {} scopes", kMaxDepth);
  }
}

int64_t Scope::opset(const std::string& domain) const {
  if (call_ != nullptr && call_->function->opsets.contains(domain)) {
    return call_->function->opsets.at(domain);
  }
  const Opsets& opsets = session_->model->opsets;
  if (opsets.contains(domain)) return opsets.at(domain);
  if (domain.empty()) throw InvalidModel("the model does not say which opset it uses");
  return 1;
}

const Scope& Scope::owner_of(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->bindings_.contains(name)) return *scope;
  }
  throw InvalidModel("nothing makes the value {:?}", name);
}

bool Scope::has(const std::string& name) const {
  if (name.empty()) return false;
  const auto& [item, matrix] = owner_of(name).bindings_.at(name);
  return item || matrix != nullptr;
}

void Scope::bind(const std::string& name, BlockedMatrix matrix) {
  bindings_[name] = {.matrix = std::make_shared<BlockedMatrix>(std::move(matrix))};
}

const BlockedMatrix* Scope::blocked(const std::string& name) const {
  return owner_of(name).bindings_.at(name).matrix.get();
}

const Item& Scope::operator[](const std::string& name) {
  const Scope& owner = owner_of(name);
  const Binding& binding = owner.bindings_.at(name);
  const std::optional<Item>& item = binding.item;
  const auto keep = [&](Item own) -> const Item& {
    return *(bindings_[name] = {std::move(own), binding.matrix}).item;
  };
  if (!item && binding.matrix != nullptr) return keep(binding.matrix->expanded(builder()));
  if (!item) throw InvalidModel("the caller left out the input {:?}", name);
  if (owner.region_ == region_) return *item;
  const auto capture = [&](ValueId value) { return region_->capture(value, *owner.region_); };
  return keep(item->mapped(capture));
}

}  // namespace ingot::importer
