// Reads a flow's message. What is accepted must lie inside it, and be accepted when sent on.
#include "flow/wire.h"

#include "fuzzer.h"

namespace flow = ingot::flow;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const uint8_t count = data[size - 1];
  const ingot::SharedBytes message = ingot::fuzz::aligned_copy(data, size - 1);
  flow::Tensors tensors;
  try {
    tensors = flow::read_tensors(message.bytes, count, 0);
  } catch (const flow::Error&) {
    return 0;
  }
  const size_t bytes = flow::wire_size(tensors);
  const ingot::AlignedBuffer again(bytes);
  flow::write_tensors(tensors, 0, again.data());
  flow::read_tensors({again.data(), bytes}, count, 0);
  return 0;
}
