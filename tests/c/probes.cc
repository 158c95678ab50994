// Operators that report what they are given, and operators and rewrites that go wrong.
#include <algorithm>
#include <chrono>
#include <ingot/graph.hpp>
#include <mutex>
#include <set>
#include <thread>

namespace {

using ingot::Builder;
using ingot::Value;

constexpr ingot_extent size(int64_t value) { return {value, nullptr}; }

ingot_problem same_type(ingot_typing* typing) {
  typing->outputs[0] = typing->inputs[0];
  return nullptr;
}

ingot_problem gives_integers(ingot_typing* typing) {
  typing->outputs[0] = {INGOT_INT64, 1, {size(32)}, 1};
  return nullptr;
}

ingot_problem give(const ingot_call* call, const std::vector<int64_t>& numbers) {
  std::ranges::copy(numbers, static_cast<int64_t*>(call->outputs[0].data));
  call->sizes[0] = std::ssize(numbers);
  return nullptr;
}

ingot_problem strides(const ingot_call* call) {
  return give(call, {call->inputs[0].strides, call->inputs[0].strides + call->inputs[0].rank});
}

// For each attribute: whether it is a list, and its items. A text counts as its length.
ingot_problem attributes(const ingot_call* call) {
  std::vector<int64_t> seen;
  for (const ingot_attribute& a : std::span(call->attributes.items, call->attributes.count)) {
    seen.push_back(a.is_list);
    for (size_t i = 0; i < a.count; ++i) {
      if (a.integers != nullptr) seen.push_back(a.integers[i]);
      if (a.reals != nullptr) seen.push_back(static_cast<int64_t>(10 * a.reals[i]));
      if (a.texts != nullptr) seen.push_back(std::ssize(std::string_view(a.texts[i])));
      if (a.tensor != nullptr) seen.push_back(ingot::values<int32_t>(*a.tensor).back());
    }
  }
  return give(call, seen);
}

// Waits for two threads to be in the loop, and gives how many pieces of scratch they had.
ingot_problem threads(const ingot_call* call) {
  struct Meeting {
    std::mutex mutex;
    std::set<void*> scratch;
  } meeting;
  const auto meet = [](void* closure, int64_t, int64_t, void* scratch) -> ingot_problem {
    auto& [mutex, seen] = *static_cast<Meeting*>(closure);
    for (int tries = 0; tries < 2000; ++tries) {
      if (const std::lock_guard lock(mutex); seen.insert(scratch), seen.size() > 1) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return nullptr;
  };
  call->parallel_for(call, 2, 1e9, meet, &meeting);
  return give(call, {std::ssize(meeting.scratch)});
}

// reverse(a) + b, by way of the scratch.
ingot_problem reverse_add_types(ingot_typing* typing) {
  typing->require_equal(typing, typing->inputs[0].shape[0], typing->inputs[1].shape[0], "lengths");
  typing->scratch = ingot_combine(typing->inputs[0].shape[0], '*', size(sizeof(float)));
  return same_type(typing);
}

ingot_problem reverse_add(const ingot_call* call) {
  const auto floats = [](const ingot_view& x) { return static_cast<float*>(x.data); };
  const int64_t count = call->inputs[0].size;
  auto* reversed = static_cast<float*>(call->scratch);
  std::reverse_copy(floats(call->inputs[0]), floats(call->inputs[0]) + count, reversed);
  std::transform(reversed, reversed + count, floats(call->inputs[1]), floats(call->outputs[0]),
                 std::plus());
  return nullptr;
}

ingot_problem fail(const ingot_call* call) {
  const std::string_view how = ingot_find(call->attributes, "how")->texts[0];
  const auto throws = [](void*, int64_t, int64_t, void*) -> ingot_problem {
    throw std::runtime_error("thrown in a loop");
  };
  const auto nests = [](void* closure, int64_t, int64_t, void*) {
    const auto* outer = static_cast<const ingot_call*>(closure);
    return outer->parallel_for(outer, 1, 1, nullptr, nullptr);
  };
  if (how == "problem") return "out of luck";
  if (how == "exception") throw std::runtime_error("thrown");
  if (how == "anything") throw 1;
  if (how == "loop") call->parallel_for(call, 8, 1e9, throws, nullptr);
  if (how == "nest") call->parallel_for(call, 8, 1e9, nests, const_cast<ingot_call*>(call));
  if (how == "size") call->sizes[0] = 33;
  return nullptr;
}

ingot_problem no_type(ingot_typing* /*typing*/) { return nullptr; }

// Each rewrite takes a function of its own, so that a model can choose among them.
std::optional<Value> misbehave(const Builder& b, Value y) {
  if (y.op() == "Sinh") return b.op("Sinh", {y.input(0) * 2});  // matches what it builds
  if (y.op() == "Cosh") return b.op("Cast", {y.input(0)}, {{"to", 7}});
  if (y.op() == "Asinh") return y + 1;
  if (y.op() == "Acosh") throw std::runtime_error("thrown");
  if (y.op() == "Atanh") b.op("NonZero", {y.input(0)});  // builds, and then thinks better of it
  if (y.op() == "Transpose" && y.fields()[0] == 1) return y.input(0);
  return std::nullopt;
}

constexpr ingot_operator kOperators[] = {
    {"probe.Strides", 1, 1, gives_integers, strides, 1},
    {"probe.DenseStrides", 1, 1, gives_integers, strides},
    {"probe.Attributes", 1, INGOT_UNKNOWN, gives_integers, attributes},
    {"probe.Threads", 1, 1,
     [](ingot_typing* typing) {
       typing->thread_scratch = size(1);
       return gives_integers(typing);
     },
     threads},
    {"probe.ReverseAdd", 1, 2, reverse_add_types, reverse_add},
    {"probe.Fail", 1, 1, gives_integers, fail},
    {"probe.NoType", 1, 1, no_type, fail},
};
constexpr ingot_rewrite kRewrite = ingot::rewrite<misbehave>("misbehave", "");

}  // namespace

const ingot_plugin ingot_plugin_contents{INGOT_PLUGIN_VERSION, kOperators, std::size(kOperators),
                                         &kRewrite, 1};
