#include "graph/ops/custom.h"

#include "cpu/lower.h"

namespace ingot::cpu {

// The kernel's last output is its scratch, and its one value the scratch of each thread.
template <>
void lower(const Custom& op, Lowering& l) {
  if (!op.kernel) throw InvalidArgument("the custom operator {} has no plug-in", op.name);
  const Signature& signature = op.signature;
  Launch launch{
      .name = op.name, .values = {signature.thread_scratch}, .scratch = signature.thread_scratch};
  for (int64_t i = 0; i < l.input_count(); ++i) {
    launch.in.push_back(op.takes_strides ? l.input(i) : l.dense_input(i));
  }
  const int64_t outputs = std::ssize(signature.outputs) + (signature.bounded_axis_count() ? 1 : 0);
  for (int64_t i = 0; i < outputs; ++i) launch.out.push_back(l.output(i));
  launch.out.push_back(l.temporary({DType::U8, {signature.scratch}}));
  l.launch(op.kernel, std::move(launch));
}

}  // namespace ingot::cpu
