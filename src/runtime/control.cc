#include "runtime/control.h"

#include <algorithm>
#include <atomic>

#include "core/checked.h"
#include "graph/ops/control.h"

namespace ingot {
namespace {

std::atomic<void (*)()> interruption_check = nullptr;

}  // namespace

void set_interruption_check(void (*check)()) { interruption_check = check; }

std::byte* grow(AlignedBuffer& buffer, int64_t bytes, int64_t keep) {
  const int64_t capacity = buffer.capacity();
  return buffer.reserve(bytes <= capacity ? bytes : std::max(bytes, capacity + (capacity / 2)),
                        keep);
}

Subgraphs::Subgraphs(const Step& step, std::span<int64_t> symbol_values)
    : step_(step),
      frames_(step.bodies.size()),
      outputs_(step.bodies[0].outputs.size()),
      kept_(step.launch.out.size()),
      results_(step.launch.out.size()) {
  for (size_t i = 0; i < frames_.size(); ++i) {
    frames_[i] = std::make_unique<Frame>(step.bodies[i], symbol_values);
  }
}

std::byte* Subgraphs::workspace(int64_t bytes) { return grow(workspace_, bytes); }

std::byte* Subgraphs::output(size_t index, std::span<const int64_t> dims, int64_t bytes) {
  if (!placed_.empty()) {
    if (std::ranges::equal(dims, placed_[index].dims)) return placed_[index].data;
    throw RunError("a branch gives {} where {} was expected", to_string(dims),
                   to_string(placed_[index].dims));
  }
  Held& held = outputs_[index];
  held.dims.assign(dims.begin(), dims.end());
  held.bytes = bytes;
  return grow(held.memory, bytes);
}

std::span<const InputRef> Subgraphs::run(std::span<const TensorRef> inputs,
                                         std::span<const TensorRef> placed,
                                         std::vector<StepProfile>* profile) {
  placed_ = placed;
  arguments_.clear();
  for (const TensorRef& input : inputs) arguments_.push_back({input.data, input.dims});
  const auto* loop = step_.control.as<Loop>();
  if (loop != nullptr) {
    run_loop(loop->carried, inputs, profile);
  } else {
    const bool is_true = *inputs[0].as<uint8_t>() != 0;
    frames_[is_true ? 0 : 1]->run(std::span(arguments_).subspan(1), *this, profile);
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    const Held& result = loop != nullptr ? kept_[i] : outputs_[i];
    results_[i] = {result.memory.data(), result.dims};
  }
  return results_;
}

void Subgraphs::run_loop(int64_t carried, std::span<const TensorRef> inputs,
                         std::vector<StepProfile>* profile) {
  const int64_t most = *inputs[0].as<int64_t>();
  bool goes_on = *inputs[1].as<uint8_t>() != 0;
  int64_t iteration = 0;
  arguments_[0].data = reinterpret_cast<const std::byte*>(&iteration);
  for (; goes_on && iteration < most; ++iteration) {
    if (const auto check = interruption_check.load()) check();
    frames_[0]->run(arguments_, *this, profile);
    if (outputs_[0].bytes != 1) {
      throw RunError("a loop's condition has the shape {}", to_string(outputs_[0].dims));
    }
    goes_on = *outputs_[0].memory.data() != std::byte{0};
    for (int64_t i = 0; i < std::ssize(kept_); ++i) {
      if (i < carried) {
        std::swap(kept_[i], outputs_[i + 1]);
        arguments_[i + 2] = {kept_[i].memory.data(), kept_[i].dims};
      } else {
        append(outputs_[i + 1], iteration, kept_[i]);
      }
    }
  }
  if (iteration != 0) return;
  for (int64_t i = 0; i < std::ssize(kept_); ++i) {
    Held& result = kept_[i];
    if (i < carried) {
      const TensorRef& initial = inputs[i + 2];
      const int64_t bytes = initial.size() * size_of(initial.dtype);
      result.dims.assign(initial.dims.begin(), initial.dims.end());
      std::copy_n(initial.data, bytes, grow(result.memory, bytes));
    } else {
      result.dims.assign(step_.launch.out[i].rank(), kUnseenSize);
      result.dims[0] = 0;
    }
  }
}

void Subgraphs::append(const Held& item, int64_t iteration, Held& stack) {
  if (iteration == 0) {
    stack.bytes = 0;
    stack.dims = item.dims;
    stack.dims[0] = 0;
  }
  const auto expected = std::span<const int64_t>(stack.dims).subspan(1);
  const auto given = std::span(item.dims).subspan(1);
  if (!std::ranges::equal(expected, given)) {
    throw RunError("a loop cannot stack {} on {}", to_string(given), to_string(expected));
  }
  std::byte* memory = grow(stack.memory, checked_add(stack.bytes, item.bytes), stack.bytes);
  std::copy_n(item.memory.data(), item.bytes, memory + stack.bytes);
  stack.bytes += item.bytes;
  stack.dims[0] = checked_add(stack.dims[0], item.dims[0]);
}

int64_t Subgraphs::growable_bytes() const {
  int64_t bytes = workspace_.capacity();
  for (const auto& frame : frames_) bytes += frame->growable_bytes();
  for (const auto* list : {&outputs_, &kept_}) {
    for (const Held& held : *list) bytes += held.memory.capacity();
  }
  return bytes;
}

}  // namespace ingot
