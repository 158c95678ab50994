#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/aligned_buffer.h"
#include "runtime/device.h"
#include "runtime/frame.h"
#include "runtime/model.h"
#include "runtime/overlaps.h"
#include "runtime/state.h"

namespace ingot {

// One request at a time on a model: its workspace, its state and its outputs. A caller that may
// share it between threads holds a std::lock_guard on it, which throws instead of waiting.
class Context final : private RunMemory {
 public:
  struct Output {
    TensorView tensor;
    // The memory, unless the caller gave it. Later runs reuse it only if no one else holds it.
    std::shared_ptr<AlignedBuffer> owner;
  };

  // The model outlives the context.
  explicit Context(Model& model);
  ~Context() override;

  void lock();
  void unlock() { is_busy_.clear(std::memory_order_release); }

  // Later runs use this memory. None goes back to memory of the context's own.
  void set_workspace(std::optional<std::span<std::byte>> memory, Device device = Device::Cpu);
  // Later runs put their work on this CUDA stream. They still wait for it before they return.
  void set_stream(CallerStream stream);

  // Outputs named in `out` are written there. If the run fails, the state stays as it was.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> out = {},
           std::vector<StepProfile>* profile = nullptr);
  // In the model's order, states left out. Valid after a run that succeeded, until the next.
  std::span<const Output> outputs() const { return outputs_; }
  const Output& output_named(std::string_view name) const;

  // By the name of the input. Valid until the next call that changes the context.
  TensorView state(std::string_view name);
  // Copies the data.
  void set_state(const TensorView& tensor);
  // The next run starts from zeros, in the smallest shapes that fit its other inputs.
  void reset_state();

  int64_t growable_bytes() const;

 private:
  struct Runner;
  // Where one of the module's outputs goes.
  struct Target {
    Ints dims;
    const TensorView* given = nullptr;
    State* state = nullptr;
    const Growth* growth = nullptr;  // of that state, in the present run
    Output* result = nullptr;
    // The buffers of earlier results, the latest first, for when the caller lets go of them. Fresh
    // pages take many times longer to write.
    std::array<std::shared_ptr<AlignedBuffer>, 8> spares;

    void set_aside(std::shared_ptr<AlignedBuffer>& owner);
    // Replaces a buffer that the caller holds by one that no one does.
    void claim(std::shared_ptr<AlignedBuffer>& owner);
  };

  std::byte* workspace(int64_t arena_bytes) override;
  std::byte* output(size_t index, std::span<const int64_t> dims, int64_t bytes) override;

  Runner& runner_for(const std::shared_ptr<const Executable>& executable, size_t position);
  std::optional<BrokenAssumption> match(Runner& runner, const Model::Snapshot& snapshot,
                                        std::span<const TensorView> inputs);
  void execute(Runner& runner, const Model::Snapshot& snapshot, std::span<const TensorView> inputs,
               std::span<const TensorView> out, std::vector<StepProfile>* profile);
  std::byte* own_workspace(int64_t bytes);
  void reserve_for_largest(const Executable& executable);
  void check_overlaps(const Model::Snapshot& snapshot, std::span<const TensorView> inputs,
                      std::span<const TensorView> out);
  void check_places(std::span<const TensorView> inputs, std::span<const TensorView> out) const;
  size_t target_index(std::string_view name) const;
  State& state_named(std::string_view name);
  Arguments& fresh_arguments();

  Model* model_;
  std::atomic_flag is_busy_;
  std::vector<std::unique_ptr<Runner>> runners_;  // one for each of the model's variants
  std::optional<std::span<std::byte>> given_workspace_;
  AlignedBuffer own_workspace_;
  DeviceBuffer own_device_workspace_;
  CallerStream stream_;
  bool has_reserved_ = false;
  std::vector<State> states_;
  std::vector<Target> targets_;
  std::unordered_map<std::string_view, size_t> target_indices_;  // by name
  std::vector<Output> outputs_;
  Overlaps overlaps_;
};

}  // namespace ingot
