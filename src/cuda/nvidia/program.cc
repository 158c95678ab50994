#include "cuda/nvidia/program.h"

#include <algorithm>

#include "core/checked.h"
#include "cuda/writer.h"

namespace ingot::cuda {

std::unique_ptr<Queue> GpuProgram::open(const Schedule& schedule) {
  const DeviceScope scope;
  const std::lock_guard lock(opening_);
  if (!is_ready_) {
    compile(schedule);
    upload(schedule);
    is_ready_ = true;
  }
  return make_queue(*this);
}

// The kernels that stand in for a library wait until it refuses.
void GpuProgram::compile(const Schedule& schedule) {
  std::vector<std::string> texts;
  const auto add = [&](const Step& step) {
    const Command* command = command_of(step);
    if (command == nullptr || command->ways.size() != 1) return;
    texts.push_back(kernel_text(step.launch, *command->ways[0].kernel));
  };
  std::ranges::for_each(setup_, add);
  for (const Stage& stage : schedule.stages) std::ranges::for_each(stage.steps, add);
  kernels_.compile(texts);
}

void GpuProgram::upload(const Schedule& schedule) {
  offsets_.clear();
  int64_t total = kLibraryAlignment;  // so that there is an address even for no bytes
  for (const Buffer& buffer : schedule.buffers) {
    offsets_.push_back(total - kLibraryAlignment);
    if (buffer.home != Buffer::Home::Resident) continue;
    const int64_t bytes = element_count(buffer.type.shape).value() * size_of(buffer.type.dtype);
    total = checked_add(total, round_up(bytes, kLibraryAlignment));
  }
  weights_ = allocate(Device::Cuda, total);

  cudaStream_t stream = cudaStreamPerThread;
  for (uint32_t index = 0; index < schedule.buffers.size(); ++index) {
    const Buffer& buffer = schedule.buffers[index];
    if (buffer.home != Buffer::Home::Resident) continue;
    copy(buffer.constant.data(), resident(index), buffer.constant.nbytes(), stream);
  }

  const auto source_of = [&](const Step& step) -> const Tensor& {
    return schedule.buffers[step.launch.in[0].buffer].constant;
  };
  int64_t largest = 1;
  for (const Step& step : setup_) largest = std::max(largest, source_of(step).nbytes());
  const std::shared_ptr<std::byte> source = allocate(Device::Cuda, largest);
  for (const Step& step : setup_) {
    copy(source_of(step).data(), source.get(), source_of(step).nbytes(), stream);
    const auto start = [](std::byte* base, const Operand& x) {
      return TensorRef{base + (x.offset.value() * size_of(x.dtype))};
    };
    const TensorRef from = start(source.get(), step.launch.in[0]);
    const TensorRef to = start(resident(step.launch.out[0].buffer), step.launch.out[0]);
    const Ints values = to_ints(step.launch.values);
    BoundKernel(kernels_, step, *command_of(step)->ways[0].kernel, {{&from, 1}, {&to, 1}, values},
                nullptr)
        .launch(stream);
  }
  check(cudaStreamSynchronize(stream), "upload the weights");
}

}  // namespace ingot::cuda
