// Softmax and Normalize.
#include "graph/ops/rows.h"

#include <algorithm>
#include <array>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/lower.h"
#include "cpu/simd/rows.h"

namespace ingot::cpu {
namespace {

Operand input_rows(Lowering& l) {
  const Operand x = l.dense_rows(l.input(0));
  return l.reshaped(x, {size_between(x.shape, 0, x.rank() - 1), x.dim(-1)});
}

Rows rows_of(const Call& call, Range range) {
  const TensorRef& x = call.in[0];
  const TensorRef& y = call.out[0];
  return {range.size(),
          x.dim(1),
          x.as<float>() + (range.begin * x.stride(0)),
          x.stride(0),
          y.as<float>() + (range.begin * y.stride(0)),
          y.stride(0)};
}

struct SoftmaxKernel {
  int64_t prepare(const Call& call) {
    split = Split(call.in[0].dim(0), 40 + (0.7 * call.in[0].dim(1)), call.threads);
    return split.tasks();
  }
  void run(const Call& call, Task task) const { run_rows(call, split[task.index], task); }
  void run_rows(const Call& call, Range rows, Task /*task*/) const {
    if (call.in[0].dim(1) > kShortRow) return functions.softmax(rows_of(call, rows), log);
    for (int64_t first = rows.begin; first < rows.end; first += kTurnedStride) {
      run_turned(rows_of(call, {first, std::min(first + kTurnedStride, rows.end)}));
    }
  }

  // Short rows would leave vectors idle, so they become columns.
  static constexpr int64_t kShortRow = 24;
  void run_turned(const Rows& rows) const {
    alignas(64) std::array<float, kShortRow * kTurnedStride> turned;
    const int64_t last = round_up(rows.count, kPanelWidth) - kPanelWidth;
    for (int64_t i = 0; i < rows.size; ++i)
      std::fill_n(&turned[(i * kTurnedStride) + last], kPanelWidth, 0.F);
    const Block from = block_at(rows.x, 1, rows.x_stride);
    copy(&from, block_at(turned.data(), kTurnedStride), rows.size, rows.count);
    functions.softmax_columns(turned.data(), rows.size, rows.count, log);
    const Block back = block_at(turned.data(), 1, kTurnedStride);
    copy(&back, block_at(rows.y, rows.y_stride), rows.count, rows.size);
  }

  bool log = false;
  BlockFunction copy = copy_function(sizeof(float));
  RowFunctions functions = row_functions();
  Split split;
};

struct NormalizeKernel {
  int64_t prepare(const Call& call) {
    const double cycles = 30 + ((0.3 + epilogue.cycles()) * call.in[0].dim(1));
    split = Split(call.in[0].dim(0), cycles, call.threads);
    return split.tasks();
  }

  void run(const Call& call, Task task) const { run_rows(call, split[task.index], task); }
  void run_rows(const Call& call, Range range, Task task) const {
    constexpr int64_t kBlockElements = 4096;
    const int64_t size = call.in[0].dim(1);

    const int64_t most =
        epilogue.has_rest() ? round_up(ceil_div(kBlockElements, size), 4) : range.size();
    for_each_block(range, most, [&](Range rows) {
      functions.normalize(rows_of(call, rows), epsilon, centred,
                          epilogue.finish(call).from(rows.begin, 0));
      epilogue.complete(call, rows, {0, size}, task);
    });
  }

  float epsilon = 0;
  bool centred = true;
  Epilogue epilogue;
  RowFunctions functions = row_functions();
  Split split;
};

}  // namespace

template <>
void lower(const Softmax& op, Lowering& l) {
  l.emit(SoftmaxKernel{op.log}, {.name = "Softmax",
                                 .in = {input_rows(l)},
                                 .out = {*l.output_rows(0).as_rows()},
                                 .rowwise = Rowwise()});
}

template <>
void lower(const Normalize& op, Lowering& l) {
  Launch launch{.name = "Normalize", .in = {input_rows(l)}, .rowwise = Rowwise()};
  const Epilogue epilogue(op.epilogue, 1, l, launch, Epilogue::Sums::Normalized);
  epilogue.emit(NormalizeKernel{op.epsilon, op.centred, epilogue}, std::move(launch), l);
}

}  // namespace ingot::cpu
