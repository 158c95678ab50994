#include "runtime/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "core/aligned_buffer.h"
#include "core/checked.h"

namespace ingot {
namespace {

// Smaller inputs are gathered in pinned memory. For larger ones, the driver's own staging overlaps
// with the transfer.
constexpr int64_t kMostGathered = int64_t{1} << 20;

const Accelerator* load_accelerator() {
  const char* chosen = std::getenv("INGOT_CUDA_LIBRARY");
  const char* path = chosen != nullptr && *chosen != '\0' ? chosen : "libingot-cuda.so";
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "ingot_accelerator") : nullptr;
  if (entry == nullptr) {
    throw Unsupported("the CUDA back end, which needs CUDA 13 and cuDNN 9, did not load: {}",
                      dlerror());
  }
  return reinterpret_cast<decltype(&ingot_accelerator)>(entry)();
}

}  // namespace

const Accelerator& accelerator() {
  static const Accelerator* loaded = load_accelerator();
  return *loaded;
}

void check_memory(Device model, Device claimed, std::string_view role, std::string_view name,
                  std::span<const std::byte> memory) {
  const auto subject = [&] {
    return name.empty() ? std::string(role) : fmt::format("{} {:?}", role, name);
  };
  if (model == Device::Cpu) {
    if (claimed == Device::Cpu) return;
    throw InvalidArgument("{} is on {}, and the model is compiled for the cpu", subject(), claimed);
  }
  if (memory.empty()) return;
  for (const std::byte* address : {&memory.front(), &memory.back()}) {
    if (const Device actual = accelerator().locate(address); actual != claimed) {
      throw InvalidArgument("{} is given as {} memory, but {} is {} memory", subject(), claimed,
                            fmt::ptr(address), actual);
    }
  }
}

std::byte* DeviceBuffer::reserve(int64_t bytes) {
  if (!memory_ || bytes > capacity_) {
    // By halves, as each move costs the graphs that were captured.
    const int64_t wanted = std::max({bytes, capacity_ + (capacity_ / 2), kAlignment});
    memory_.reset();
    capacity_ = 0;
    memory_ = accelerator().allocate(device_, wanted);
    capacity_ = wanted;
  }
  return memory_.get();
}

Staging::Staging(const Schedule& schedule)
    : schedule_(&schedule),
      queue_(schedule.program->open(schedule)),
      inputs_(schedule.inputs.size()),
      results_(schedule.outputs.size()) {}

void Staging::run(std::span<const InputRef> inputs, std::span<const TensorView> out,
                  RunMemory& memory, const Body& body) {
  memory_ = &memory;
  out_ = out;
  try {
    upload(inputs);
    body(inputs_, *this);
    for (Result& result : results_) {
      if (result.bytes == 0) continue;
      queue_->copy(result.made.reserve(result.bytes), result.wanted, result.bytes);
    }
  } catch (...) {
    queue_->wait();
    throw;
  }
  queue_->wait();
}

void Staging::upload(std::span<const InputRef> inputs) {
  const auto bytes_of = [&](size_t i) {
    return checked_product(inputs[i].dims) * size_of(schedule_->inputs[i].dtype);
  };
  int64_t gathered = 0;
  int64_t total = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].device != Device::Cpu) continue;
    const int64_t room = round_up(bytes_of(i), kAlignment);
    total = checked_add(total, room);
    if (room <= kMostGathered) gathered += room;
  }
  std::byte* const device = uploaded_.reserve(total);
  std::byte* const pinned = pinned_.reserve(gathered);
  int64_t small = 0;
  int64_t large = gathered;
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs_[i] = inputs[i];
    if (inputs[i].device != Device::Cpu) continue;
    const int64_t bytes = bytes_of(i);
    const bool is_small = bytes <= kMostGathered;
    int64_t& offset = is_small ? small : large;
    if (is_small) {
      std::copy_n(inputs[i].data, bytes, pinned + offset);
    } else {
      queue_->copy(inputs[i].data, device + offset, bytes);
    }
    inputs_[i] = {device + offset, inputs[i].dims, Device::Cuda};
    offset += round_up(bytes, kAlignment);
  }
  if (gathered != 0) queue_->copy(pinned, device, gathered);
}

std::byte* Staging::output(size_t index, std::span<const int64_t> dims, int64_t bytes) {
  Result& result = results_[index];
  result.wanted = memory_->output(index, dims, bytes);
  const bool is_there = std::ranges::any_of(out_, [&](const TensorView& given) {
    return given.data == result.wanted && given.device != Device::Cpu;
  });
  result.bytes = is_there ? 0 : bytes;
  return is_there ? result.wanted : result.made.reserve(bytes);
}

}  // namespace ingot
