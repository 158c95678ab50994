#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>

#include "ingot/flow.hpp"

namespace ingot::flow {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<int>;

// Shuffles the order in which replicas finish.
int jitter(int x) {
  if (x % 7 == 0) std::this_thread::sleep_for(std::chrono::microseconds(x * 31 % 200));
  return x;
}

void count_to(int end, const Emit<int>& emit) {
  for (int i = 0; i < end && emit(i);) ++i;
}

// Holds up the calls of a stage.
struct Gate {
  std::latch entered{1};
  std::latch opened{1};

  auto on(int held) {
    return [this, held](int x) {
      if (x == held) {
        entered.count_down();
        opened.wait();
      }
      return x;
    };
  }
};

template <class Function>
Graph one_stage(Function function, StageOptions options = {}) {
  Graph graph;
  graph.output("y", graph.add("only", function, graph.input<int>("x"), options));
  return graph;
}

Numbers fetch_all(Flow& flow) {
  flow.close();
  Numbers all;
  while (auto result = flow.fetch()) all.push_back(result->get<int>());
  EXPECT_TRUE(flow.is_finished());
  return all;
}

TEST(Flow, BranchesOfManyItemsAgreeWithAPlainLoop) {
  for (const int64_t queue : {1, 3, 64}) {
    const StageOptions options{.replicas = 3, .queue = queue};
    Graph graph;
    const auto x = graph.input<int>("x");
    const auto rows = graph.add_emitter<int>("rows", count_to, x, options);
    const auto cells = graph.add_emitter<int>("cells", count_to, rows, options);
    const auto both = graph.join(graph.gather(graph.add("left", jitter, cells, options)),
                                 graph.add("right", jitter, x, options));
    graph.output("y", both);
    Flow flow(graph, {.capacity = 8});

    Numbers inputs(60);
    for (int i = 0; i < 60; ++i) inputs[i] = i * 5 % 9;
    RequestId next = 0;
    flow.map(inputs, [&](Result result) {
      ASSERT_EQ(result.id, next++);
      Numbers expected;
      for (int row = 0; row < inputs[result.id]; ++row) {
        for (int cell = 0; cell < row; ++cell) expected.push_back(cell);
      }
      EXPECT_EQ((result.get<std::tuple<Numbers, int>>()), std::tuple(expected, inputs[result.id]));
    });
    EXPECT_EQ(next, inputs.size());
  }
}

TEST(Flow, ManyFeedersAndFetchersSeeEachRequestOnce) {
  constexpr int kEach = 2000;
  Flow flow(one_stage([](int x) { return x; }, {.replicas = 2}), {.capacity = 32});
  std::vector<std::atomic<int>> seen(4 * kEach);
  const auto fetch = [&] {
    while (auto result = flow.fetch()) {
      ++seen[result->get<int>()];
      if (result->id % 500 == 0) flow.stats();
    }
  };
  {
    const std::jthread first(fetch);
    const std::jthread second(fetch);
    std::vector<std::jthread> feeders(4);
    for (int i = 0; i < 4; ++i) {
      feeders[i] = std::jthread([&, i] {
        for (int x = i * kEach; x < (i + 1) * kEach; ++x) {
          i == 0 ? void(++seen[flow.submit(x)->get().get<int>()]) : void(flow.feed(x));
        }
      });
    }
    feeders.clear();
    flow.close();
  }
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 1), 4 * kEach);
  EXPECT_EQ(flow.stats()[0].items, 4 * kEach);
}

TEST(Flow, AFastRequestOvertakesOnlyIfAllowed) {
  for (const bool ordered : {true, false}) {
    Gate gate;
    Flow flow(one_stage(gate.on(0), {.replicas = 2}), {.ordered = ordered});
    flow.feed(0);
    gate.entered.wait();
    flow.feed(1);
    EXPECT_EQ(flow.fetch(ordered ? Timeout(20ms) : std::nullopt).has_value(), !ordered);
    gate.opened.count_down();
    EXPECT_EQ(fetch_all(flow), (ordered ? Numbers{0, 1} : Numbers{0}));
  }
}

TEST(Flow, AFullQueueRefusesOrDropsTheOldest) {
  for (const bool drops : {false, true}) {
    Gate gate;
    Flow flow(one_stage(gate.on(0), {.queue = 2, .drop_oldest = drops}), {.capacity = 4});
    flow.feed(0);
    gate.entered.wait();
    for (int x = 1; x < 10; ++x) {
      EXPECT_EQ(flow.feed(x, {.timeout = 1ms}).has_value(), drops || x <= 2);
    }
    gate.opened.count_down();
    EXPECT_EQ(fetch_all(flow), (drops ? Numbers{0, 8, 9} : Numbers{0, 1, 2}));
    EXPECT_EQ(flow.stats()[0].dropped, drops ? 7 : 0);
    EXPECT_EQ(flow.stats()[0].most_queued, 2);
  }
}

TEST(Flow, AnEndlessEmitterWaitsForRoomAndEndsWithItsRequest) {
  Graph graph;
  const auto items = graph.add_emitter<int>("count", count_to, graph.input<int>("x"));
  const auto check = [](int x) { return x == 500 ? throw std::range_error("enough") : jitter(x); };
  graph.output("y", graph.add("check", check, items, {.queue = 4}));
  Flow flow(graph);
  EXPECT_STREQ(flow.submit(INT32_MAX)->get().error->what(), "request 0: stage \"check\": enough");
  EXPECT_LE(flow.stats()[1].most_queued, 4);
}

TEST(Flow, ClosingFlushesABatchInWhichOnlyTheCulpritFails) {
  const auto invert = [](Numbers batch) {
    for (int& x : batch) x = x == 0 ? throw std::domain_error("zero") : 60 / x;
    return batch;
  };
  Graph graph;
  graph.output(
      "y", graph.add_batched("invert", invert, graph.input<int>("x"), {.batch = 4, .wait = 1h}));
  Flow flow(graph);
  for (const int x : {1, 2, 3, 4, 5, 0, 6}) flow.feed(x);
  for (const int y : {60, 30, 20, 15}) EXPECT_EQ(flow.fetch()->get<int>(), y);
  EXPECT_FALSE(flow.fetch(10ms));
  EXPECT_EQ(flow.stats()[0].batches, 1);
  flow.close();
  EXPECT_THROW(flow.feed(1), Error);
  EXPECT_EQ(flow.fetch()->get<int>(), 12);
  const Error error = *flow.fetch()->error;
  EXPECT_EQ(error.stage, "invert");
  EXPECT_THROW(std::rethrow_exception(error.cause), std::domain_error);
  EXPECT_EQ(flow.fetch()->get<int>(), 10);
}

TEST(Flow, EachStreamKeepsItsOrderAndStateThroughAnInnerFlow) {
  const auto fold = [hash = 0](int x) mutable { return hash = ((hash * 31) + x) % 10007; };
  for (const bool nests : {false, true}) {
    Graph inner;
    const auto shuffled = inner.add("shuffle", jitter, inner.input<int>("x"), {.replicas = 4});
    inner.output("y",
                 inner.add("fold", fold, shuffled, {.replicas = 2, .queue = 3, .keyed = true}));
    Graph outer;
    outer.output("y", outer.add_flow<int>("inner", inner, outer.input<int>("x")));
    Flow flow(nests ? outer : inner);

    std::map<std::string, std::remove_const_t<decltype(fold)>> states;
    Numbers expected;
    for (int x = 0; x < 600; ++x) {
      const std::string key = std::to_string(x % 5);
      flow.feed(x, {.key = key});
      expected.push_back(states.try_emplace(key, fold).first->second(x));
      if (x % 37 != 0) continue;
      flow.end_stream(key);
      states.erase(key);
    }
    EXPECT_EQ(fetch_all(flow), expected);
    EXPECT_EQ(flow.stats().back().name, nests ? "inner/fold" : "fold");
  }
}

TEST(Flow, ClosingFlushesAnInnerFlow) {
  Graph inner;
  inner.output("y", inner.add_batched("same", [](Numbers batch) { return batch; },
                                      inner.input<int>("x"), {.batch = 4, .wait = 1h}));
  Graph outer;
  outer.output("y", outer.add_flow<int>("inner", inner, outer.input<int>("x")));
  Flow flow(outer);
  flow.feed(7);
  EXPECT_EQ(fetch_all(flow), Numbers{7});
}

TEST(Flow, InputsAndOutputsGoByName) {
  Graph graph;
  const auto a = graph.input<int>("a");
  const auto pair = graph.join(a, graph.input<std::string>("b"));
  const auto repeat = [](const std::tuple<int, std::string>& p) {
    return std::string(std::get<0>(p), std::get<1>(p)[0]);
  };
  graph.output("text", graph.add("repeat", repeat, pair));
  graph.output("count", a);
  Flow flow(graph);
  EXPECT_THROW(flow.feed(Record{{"a", 3}}), Error);
  Record result = flow.submit(Record{{"a", 3}, {"b", std::string("z")}})->get().get<Record>();
  EXPECT_EQ(std::any_cast<std::string>(result["text"]), "zzz");
  EXPECT_EQ(std::any_cast<int>(result["count"]), 3);
  EXPECT_TRUE(flow.submit(Record{{"a", 3}, {"b", 4.0}})->get().error);
}

TEST(Flow, StoppingAnswersAtOnce) {
  Gate gate;
  Flow flow(one_stage(gate.on(0)));
  auto held = flow.submit(0);
  gate.entered.wait();
  flow.feed(1);
  flow.stop();
  EXPECT_STREQ(held->get().error->what(), "request 0: the flow was stopped");
  EXPECT_TRUE(flow.fetch()->error);
  EXPECT_TRUE(flow.is_finished());
  gate.opened.count_down();
}

TEST(Flow, LatencyIsMeasured) {
  Flow flow(one_stage([](int x) {
    std::this_thread::sleep_for(2ms);
    return x;
  }));
  flow.submit(0)->get();
  const StageStats stats = flow.stats()[0];
  EXPECT_GE(stats.latency_mean, 0.002);
  EXPECT_NEAR(stats.latency_p99 / stats.latency_mean, 1, 0.07);
}

TEST(Graph, RefusesWhatCannotRun) {
  Graph graph;
  const auto x = graph.input<int>("x");
  const auto many = graph.add_emitter<int>("many", count_to, x);
  EXPECT_THROW(graph.add("many", jitter, x), Error);
  EXPECT_THROW(graph.add("none", jitter, x, {.replicas = 0}), Error);
  EXPECT_THROW(graph.add("stray", jitter, Edge<int>{99}), Error);
  EXPECT_THROW(graph.join(x, many), Error);
  EXPECT_THROW(Flow{graph}, Error);
}

}  // namespace
}  // namespace ingot::flow
