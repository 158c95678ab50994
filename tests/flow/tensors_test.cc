// Stages that take tensors: models, and worker processes, which are this program again.
#include <gtest/gtest.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "flow/model_stage.h"
#include "flow/wire.h"
#include "graph/builder.h"

namespace ingot::flow {
namespace {

constexpr float kFatal = -1;
constexpr float kRefused = -2;

Tensors filled(std::vector<int64_t> dims, float value) {
  int64_t count = 1;
  for (const int64_t dim : dims) count *= dim;
  const auto values = std::make_shared<std::vector<float>>(count, value);
  return {{"x", INGOT_FLOAT32, std::move(dims), {values, values->data()}}};
}

std::vector<float> values_of(const Tensors& tensors) {
  const ingot_tensor view = tensors.at(0).view();
  const auto* first = static_cast<const float*>(view.data);
  return {first, first + (view.nbytes / sizeof(float))};
}

Tensors echo(Tensors tensors) {
  const float first = *static_cast<const float*>(tensors[0].data.get());
  if (first == kFatal) std::raise(SIGKILL);
  if (first == kRefused) throw std::runtime_error("refused");
  return tensors;
}

Graph around(const Stage& stage, StageOptions options) {
  Graph graph;
  graph.output("y", graph.add("only", stage, graph.input<Tensors>("x"), options));
  return graph;
}

Graph echoing() { return around(process({"/proc/self/exe", "--worker"}), {.replicas = 2}); }

TEST(Process, ResultsThatAreKeptStayWhole) {
  Flow flow(echoing());
  const auto sent = [](int i) { return filled({1 + (i * 7919 % 50000)}, i); };
  std::vector<Result> kept;
  for (int i = 0; i < 120; ++i) {
    flow.feed(sent(i));
    if (i % 2 == 1) kept.push_back(*flow.fetch());
  }
  flow.close();
  while (auto result = flow.fetch()) kept.push_back(std::move(*result));
  ASSERT_EQ(kept.size(), 120);
  for (int i = 0; i < 120; ++i) ASSERT_EQ(values_of(kept[i].get<Tensors>()), values_of(sent(i)));
}

TEST(Process, EachFailureStaysWithItsRequest) {
  Flow flow(echoing());
  const auto error_for = [&](Tensors input) {
    return std::string(flow.submit(std::move(input))->get().error.value().what());
  };
  EXPECT_EQ(error_for(filled({1}, kFatal)),
            "request 0: stage \"only\": its worker process was killed by signal 9");
  EXPECT_EQ(flow.stats()[0].restarts, 3);
  EXPECT_EQ(error_for(filled({1}, kRefused)), "request 1: stage \"only\": refused");
  EXPECT_EQ(error_for(filled(Ints(17, 1), 0)),
            "request 2: stage \"only\": tensor \"x\": rank 17 is past the limit of 16");
  EXPECT_EQ(values_of(flow.submit(filled({}, 5))->get().get<Tensors>()), std::vector{5.F});
}

TEST(Process, ACommandThatIsNoWorkerFails) {
  EXPECT_THROW(Flow(around(process({"/no/such/program"}), {})), Error);
  Flow flow(around(process({"false"}), {}));
  EXPECT_STREQ(flow.submit(filled({1}, 0))->get().error.value().what(),
               "request 0: stage \"only\": its worker process exited with status 1");
}

TEST(Wire, DamageToAnyWordOfAHeaderIsRefused) {
  const Tensors sent = filled({2, 3}, 7);
  AlignedBuffer buffer(wire_size(sent));
  const std::span<const std::byte> memory(buffer.data(), wire_size(sent));
  write_tensors(sent, 42, buffer.data());
  EXPECT_EQ(values_of(read_tensors(memory, 1, 42)), values_of(sent));
  EXPECT_THROW(read_tensors(memory, 1, 43), Error);
  EXPECT_THROW(read_tensors(memory, 2, 42), Error);
  EXPECT_THROW(read_tensors(memory.first(memory.size() - 1), 1, 42), Error);
  for (size_t offset = 0; offset < sizeof(TensorHeader); offset += 4) {
    for (const uint32_t word : {0xffffffffU, 0x7fffffc0U, 1000U}) {
      write_tensors(sent, 42, buffer.data());
      std::memcpy(buffer.data() + offset, &word, sizeof word);
      EXPECT_THROW(read_tensors(memory, 1, 42), Error) << "at " << offset;
    }
  }
}

TEST(Model, ReplicasBatchWhatManyThreadsSubmit) {
  Module module;
  Builder b(module.graph);
  const Dim batch = module.symbols.add("batch", {1, 4}, 1);
  b.output(b.transpose(b.input({DType::F32, {batch, module.symbols.add("n", {1, 8}, 1), 1}}),
                       {0, 2, 1}));
  module.inputs = {{.name = "x"}};
  module.outputs = {{.name = "y"}};
  module.budget.batch = 0;
  const auto model = std::make_shared<Model>(StoredModule{std::move(module)}, 1);
  Flow flow(around(model_stage(model),
                   {.replicas = 2, .batch = 3, .wait = std::chrono::milliseconds(2)}));

  std::vector<std::jthread> clients(8);
  for (int client = 0; client < 8; ++client) {
    clients[client] = std::jthread([&, client] {
      for (int i = 0; i < 40; ++i) {
        const Tensors x = filled({1 + (i % 2), 1 + (client % 2), 1}, (client * 100) + i);
        const Tensors y = flow.submit(x)->get().get<Tensors>();
        EXPECT_EQ(y[0].dims, (Ints{x[0].dims[0], 1, x[0].dims[1]}));
        EXPECT_EQ(values_of(y), values_of(x));
      }
    });
  }
  clients.clear();
  EXPECT_LT(flow.stats()[0].batches, 320);
  EXPECT_EQ(flow.submit(filled({2}, 0))->get().error.value().status, INGOT_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace ingot::flow

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--worker") {
    ingot::flow::serve_parent(ingot::flow::echo);
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
