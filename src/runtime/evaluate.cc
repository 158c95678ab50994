#include "runtime/evaluate.h"

#include "core/aligned_buffer.h"
#include "cpu/backend.h"
#include "graph/builder.h"
#include "runtime/frame.h"

namespace ingot {
namespace {

struct FreshMemory final : RunMemory {
  explicit FreshMemory(const Types& output_types) : types(output_types), outputs(types.size()) {}

  std::byte* workspace(int64_t bytes) override { return buffer.reserve(bytes); }
  std::byte* output(size_t index, std::span<const int64_t> dims, int64_t /*bytes*/) override {
    outputs[index] = Tensor(types[index].dtype, {dims.begin(), dims.end()});
    return outputs[index].mutable_data();
  }

  const Types& types;
  AlignedBuffer buffer;
  std::vector<Tensor> outputs;
};

}  // namespace

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs,
                                   size_t symbols, int threads) {
  const Schedule schedule = make_schedule(graph, cpu::backend(), threads);
  std::vector<InputRef> references;
  for (const Tensor& input : inputs) references.push_back({input.data(), input.dims()});
  FreshMemory memory(schedule.outputs);
  Frame(schedule, symbols).run(references, memory);
  return std::move(memory.outputs);
}

std::vector<Tensor> evaluate_op(const Op& op, std::span<const Tensor> inputs) {
  Graph graph;
  Builder builder(graph);
  Values values;
  for (const Tensor& input : inputs) values.push_back(builder.constant(input));
  graph.outputs = builder.add_node(op, values);
  return evaluate_graph(graph, {});
}

}  // namespace ingot
