// What is checked while a flow is built. A node can only read earlier ones, so there is no cycle.
#include <fmt/ranges.h>

#include <algorithm>

#include "flow/errors.h"
#include "flow/tensors.h"

namespace ingot::flow {
namespace {

constexpr int kMaxReplicas = 1024;
constexpr std::chrono::hours kLongestWait(24);

std::string describe(const TensorType& type) {
  std::vector<std::string> dims;
  for (const int64_t dim : type.dims.value_or(std::vector<int64_t>())) {
    dims.push_back(dim == INGOT_UNKNOWN ? "?" : std::to_string(dim));
  }
  return fmt::format("{}[{}]", dtype_from(type.dtype),
                     type.dims ? fmt::to_string(fmt::join(dims, ",")) : "...");
}

bool may_match(const TensorType& a, const TensorType& b) {
  const auto agree = [](int64_t x, int64_t y) {
    return x == y || x == INGOT_UNKNOWN || y == INGOT_UNKNOWN;
  };
  return a.dtype == b.dtype && (!a.dims || !b.dims || std::ranges::equal(*a.dims, *b.dims, agree));
}

// Empty if there is none.
std::string mismatch(std::vector<TensorType> given, const std::vector<TensorType>& wanted) {
  if (given.size() == 1 && std::ranges::count(wanted, false, &TensorType::is_optional) == 1) {
    given[0].name = std::ranges::find(wanted, false, &TensorType::is_optional)->name;
  }
  for (const TensorType& type : wanted) {
    const auto found = std::ranges::find(given, type.name, &TensorType::name);
    if (found == given.end()) {
      if (!type.is_optional) return fmt::format("{:?} is missing", type.name);
    } else if (!may_match(*found, type)) {
      return fmt::format("{:?} must be {}, not {}", type.name, describe(type), describe(*found));
    } else {
      given.erase(found);
    }
  }
  return given.empty() ? "" : fmt::format("it has no use for {:?}", given[0].name);
}

void check_options(const std::string& name, const StageOptions& options) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) throw misuse("stage {:?}: expected {}", name, what);
  };
  require(options.replicas >= 1 && options.replicas <= kMaxReplicas,
          fmt::format("1 to {} replicas", kMaxReplicas));
  require(options.queue >= 1, "a queue of 1 or more");
  require(options.batch >= 1, "a batch of 1 or more");
  require(options.wait.count() >= 0 && options.wait <= kLongestWait, "a wait of 0 to 24 hours");
  require(options.retries >= 0, "0 or more retries");
}

}  // namespace

size_t Graph::add_node(Node node) {
  for (const size_t input : node.inputs) {
    if (input >= nodes_.size() || nodes_[input].kind == Node::Kind::Output) {
      throw misuse("{:?} reads an edge of another graph", node.name);
    }
  }
  const auto clashes = [&](const Node& other) {
    return other.kind == node.kind && other.name == node.name;
  };
  if (node.kind != Node::Kind::Join && std::ranges::any_of(nodes_, clashes)) {
    throw misuse("the name {:?} is used twice", node.name);
  }
  if (node.kind == Node::Kind::Stage) {
    const Node& from = nodes_[node.inputs.at(0)];
    node.is_many = from.is_many || node.stage.emits;
    const std::string problem =
        from.type && node.stage.takes ? mismatch(*from.type, *node.stage.takes) : "";
    if (!problem.empty()) {
      throw misuse("stage {:?} cannot take what {:?} gives: {}", node.name, from.name, problem);
    }
  }
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

size_t Graph::add_stage(std::string name, Stage stage, size_t from, StageOptions options) {
  check_options(name, options);
  options.batch = std::min(options.batch, stage.max_batch);
  options.queue = std::max(options.queue, options.batch);
  options.keyed |= stage.has_state;
  EdgeType type = stage.gives;
  return add_node({.kind = Node::Kind::Stage,
                   .name = std::move(name),
                   .inputs = {from},
                   .type = std::move(type),
                   .stage = std::move(stage),
                   .options = options});
}

size_t Graph::add_join(std::vector<size_t> from, decltype(Node::pack) pack) {
  if (from.empty()) throw misuse("a join needs an edge");
  return add_node({.kind = Node::Kind::Join,
                   .name = "a join",
                   .inputs = std::move(from),
                   .pack = std::move(pack)});
}

void Graph::require_single(size_t node) const {
  if (nodes_.at(node).is_many) {
    throw misuse("{:?} may give many items for a request: gather them before the join",
                 nodes_[node].name);
  }
}

void Graph::require_count(size_t results, size_t items) {
  if (results != items) throw misuse("a batch of {} items gave {} results", items, results);
}

}  // namespace ingot::flow
