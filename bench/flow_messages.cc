// Prints how many small messages a second pass through three stages with queues of a given length.
#include <cstdio>
#include <ingot/flow.hpp>
#include <thread>

int main(int argc, char** argv) {
  using namespace ingot::flow;
  constexpr int64_t kMessages = 1'000'000;

  const StageOptions options =
      argc > 1 ? StageOptions{.queue = std::stol(argv[1])} : StageOptions();
  Graph graph;
  auto edge = graph.input<int64_t>("x");
  for (const char* name : {"first", "second", "third"}) {
    edge = graph.add(name, [](int64_t x) { return x + 1; }, edge, options);
  }
  graph.output("y", edge);
  Flow flow(graph);

  const auto start = std::chrono::steady_clock::now();
  const std::jthread feeder([&] {
    for (int64_t x = 0; x < kMessages; ++x) flow.feed(x);
    flow.close();
  });
  int64_t count = 0;
  int64_t right = 0;
  while (auto result = flow.fetch()) right += result->get<int64_t>() == count++ + 3 ? 1 : 0;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%.0f\n", kMessages / elapsed.count());
  return right == kMessages ? 0 : 1;
}
