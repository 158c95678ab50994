// A flow as a stage of another.
#include <algorithm>

#include "ingot/flow.hpp"

namespace ingot::flow {
namespace {

using Kind = Graph::Node::Kind;

class InnerFlow final : public Runner {
 public:
  explicit InnerFlow(const Graph& graph) : flow_(graph) {}

  void run(int /*replica*/, std::span<Call> calls, const Emit<Value>& /*emit*/) override {
    std::vector<std::future<Result>> pending(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      try {
        pending[i] = *flow_.submit(std::move(calls[i].input), {.key = std::string(calls[i].key)});
      } catch (const Error&) {
        calls[i].error = std::current_exception();
      }
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      if (calls[i].error) continue;
      Result result = pending[i].get();
      calls[i].output = std::move(result.value);
      if (result.error) calls[i].error = std::make_exception_ptr(*result.error);
    }
  }

  void forget(int /*replica*/, const std::string& key) override { flow_.end_stream(key); }
  void flush() override { flow_.flush(); }
  void interrupt() override { flow_.stop(); }
  std::vector<StageStats> inner_stats() const override { return flow_.stats(); }

 private:
  Flow flow_;
};

// The type of the only node of that kind.
EdgeType lone_type(const std::vector<Graph::Node>& nodes, Kind kind) {
  if (std::ranges::count(nodes, kind, &Graph::Node::kind) != 1) return {};
  const Graph::Node& node = *std::ranges::find(nodes, kind, &Graph::Node::kind);
  return kind == Kind::Output ? nodes[node.inputs[0]].type : node.type;
}

}  // namespace

size_t Graph::add_inner(std::string name, const Graph& inner, size_t from, StageOptions options) {
  // A replica hands over all that waits. While it awaits the last result, another takes its turn.
  options.batch = options.queue;
  options.replicas = std::max(options.replicas, 2);
  Stage stage{
      .start = [inner](auto&, auto&) { return std::make_unique<InnerFlow>(inner); },
      .takes = lone_type(inner.nodes_, Kind::Input),
      .gives = lone_type(inner.nodes_, Kind::Output),
      .has_state = std::ranges::any_of(inner.nodes_, [](auto& node) { return node.options.keyed; }),
      .max_batch = options.batch};
  return add_stage(std::move(name), std::move(stage), from, options);
}

}  // namespace ingot::flow
