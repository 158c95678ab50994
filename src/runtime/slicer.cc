#include "runtime/slicer.h"

#include <algorithm>

#include "core/checked.h"
#include "runtime/memory.h"

namespace ingot {
namespace {

// With no budget. Larger slices take more memory and were measured to be no faster.
constexpr int64_t kDefaultLimit = int64_t{16} << 20;

}  // namespace

// Shows a slice its part of the outputs of the whole batch.
class Slicer::SliceMemory final : public RunMemory {
 public:
  SliceMemory(Slicer& slicer, RunMemory& whole, int64_t items)
      : slicer_(&slicer), whole_(&whole), items_(items) {}

  void start_at(int64_t first) { first_ = first; }

  std::byte* workspace(int64_t bytes) override { return whole_->workspace(bytes); }

  std::byte* output(size_t index, std::span<const int64_t> dims, int64_t bytes) override {
    const int64_t item_bytes = bytes / dims[0];
    if (first_ == 0) {
      Ints& all = slicer_->output_dims_;
      all.assign(dims.begin(), dims.end());
      all[0] = items_;
      slicer_->outputs_[index] = whole_->output(index, all, checked_mul(item_bytes, items_));
    }
    return slicer_->outputs_[index] + (first_ * item_bytes);
  }

 private:
  Slicer* slicer_;
  RunMemory* whole_;
  int64_t items_;
  int64_t first_ = 0;
};

Slicer::Slicer(const Executable& executable)
    : schedule_(&executable.schedule()),
      batch_(executable.module().budget.batch),
      limit_(executable.module().budget.bytes < 0 ? kDefaultLimit
                                                  : executable.module().budget.bytes),
      bytes_(schedule_->buffers.size()),
      offsets_(bytes_.size()),
      outputs_(schedule_->outputs.size()) {
  const Dim& batch = executable.module().symbols[batch_];
  least_slice_ = std::max<int64_t>(batch.bounds().lo, 1);
  const auto is_batched = [&](const TensorType& type) {
    for (int64_t axis = 1; axis < type.rank(); ++axis) {
      type.dim(axis).for_each_symbol([&](const Symbol& symbol) {
        if (symbol.id == batch_) throw InvalidModel("the batch is not the first axis of {}", type);
      });
    }
    return type.rank() > 0 && type.dim(0) == batch;
  };
  if (schedule_->stages.size() != 1 || !std::ranges::all_of(schedule_->outputs, is_batched)) {
    throw InvalidModel("the model cannot run in slices of {}", batch);
  }
  for (size_t i = 0; i < schedule_->inputs.size(); ++i) {
    const TensorType& type = schedule_->inputs[i];
    if (is_batched(type)) batched_inputs_.push_back({i, size_of(type.dtype), Ints(type.rank())});
  }
  for (const Lifetime& lifetime : schedule_->stages.front().arena.lifetimes()) {
    const TensorType& type = schedule_->buffers[lifetime.buffer].type;
    size_slots_.push_back(program_.add(element_count(type.shape) * size_of(type.dtype)));
  }
  refs_.reserve(schedule_->inputs.size());
  output_dims_.reserve(kMaxRank);
}

int64_t Slicer::workspace_for(int64_t items) {
  symbols_[batch_] = items;
  program_.evaluate(symbols_, 0, program_.size());
  const Arena& arena = schedule_->stages.front().arena;
  for (size_t i = 0; i < size_slots_.size(); ++i) {
    bytes_[arena.lifetimes()[i].buffer] = std::max<int64_t>(program_[size_slots_[i]], 0);
  }
  return workspace_for_arena(arena.place(bytes_, offsets_));
}

int64_t Slicer::slice_size(std::span<const int64_t> symbols) {
  if (std::ranges::equal(symbols, latest_symbols_)) return latest_size_;
  symbols_.assign(symbols.begin(), symbols.end());
  const int64_t items = symbols[batch_];
  int64_t size = items;
  if (items > least_slice_ && workspace_for(items) > limit_) {
    size = least_slice_;
    for (int64_t too_many = items; size + 1 < too_many;) {
      const int64_t middle = size + ((too_many - size) / 2);
      (workspace_for(middle) <= limit_ ? size : too_many) = middle;
    }
    // As many slices, but of even size.
    size = std::max(ceil_div(items, ceil_div(items, size)), least_slice_);
  }
  latest_symbols_.assign(symbols.begin(), symbols.end());
  return latest_size_ = size;
}

void Slicer::run(Frame& frame, std::span<const InputRef> inputs, std::span<const int64_t> symbols,
                 RunMemory& memory, std::vector<StepProfile>* profile) {
  const int64_t items = symbols[batch_];
  const int64_t size = slice_size(symbols);
  if (size == items) return frame.run(inputs, memory, profile);

  refs_.assign(inputs.begin(), inputs.end());
  for (Input& input : batched_inputs_) {
    std::ranges::copy(inputs[input.index].dims, input.dims.begin());
  }
  SliceMemory slice_memory(*this, memory, items);
  for (int64_t done = 0; done < items; done += size) {
    // Where the range forbids so few items as are left, the last slice repeats some.
    const int64_t count = std::clamp(items - done, least_slice_, size);
    const int64_t first = std::min(done, items - count);
    for (Input& input : batched_inputs_) {
      input.dims[0] = count;
      const int64_t item_bytes = checked_product(input.dims) / count * input.element_bytes;
      refs_[input.index] = {inputs[input.index].data + (first * item_bytes), input.dims};
    }
    slice_memory.start_at(first);
    frame.run(refs_, slice_memory, profile);
  }
}

}  // namespace ingot
