// Map, and copies between strides: a Map with no instructions.
#include "graph/ops/map.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/checked.h"
#include "cpu/interpreter.h"
#include "cpu/items.h"
#include "cpu/lower.h"
#include "cpu/split.h"

namespace ingot::cpu {
namespace {

class MapKernel {
 public:
  MapKernel(Interpreter interpreter, int64_t rank)
      : interpreter_(std::move(interpreter)), axes_(std::max<int64_t>(rank, 2)) {}

  int64_t prepare(const Call& call) {
    merge_axes(call);
    // An input that lies across the result's rows is read in squares.
    const auto begin = axes_.begin();
    bool turns = false;
    for (size_t i = 0; i < call.in.size() && !turns; ++i) {
      const auto along = std::find_if(begin + 1, begin + rank_,
                                      [&](const Axis& axis) { return axis.strides[i] == 1; });
      turns = std::abs(axes_[0].strides[i]) > 1 && along != begin + rank_;
      if (turns) std::rotate(begin + 1, along, along + 1);
    }
    // Each piece has a fixed cost, so two short axes make a poor one. Rows that fill a cache line
    // lose least by lying apart.
    const int64_t too_few = !turns && axes_[0].size >= 16 ? 256 : 64;
    if (axes_[0].size * axes_[1].size < too_few) {
      std::swap(axes_[1], *std::ranges::max_element(begin + 1, begin + rank_, {}, &Axis::size));
    }
    constexpr int64_t kPieceElements = 4096;
    const int64_t rows = axes_[1].size;
    width_ = std::min(axes_[0].size, kPieceElements / (turns ? std::min<int64_t>(rows, 64) : 1));
    if (turns && width_ < axes_[0].size) width_ = round_up(width_, 16);
    height_ = std::min(rows, round_up(kPieceElements / width_, turns ? 16 : 1));
    across_ = ceil_div(axes_[0].size, width_);
    down_ = ceil_div(rows, height_);
    int64_t pieces = across_ * down_;
    for (int64_t axis = 2; axis < rank_; ++axis) pieces *= axes_[axis].size;
    const double cycles = (interpreter_.cycles() + (turns ? 0.2 : 0)) * width_ * height_;
    split_ = Split(pieces, cycles + (4. * height_) + 40, call.threads);
    return split_.tasks();
  }

  void run(const Call& call, Task task) const {
    const size_t inputs = call.in.size();
    const Range range = split_[task.index];
    for (int64_t piece = range.begin; piece < range.end; ++piece) {
      std::array<int64_t, kMaxRank> at;
      at[0] = piece % across_ * width_;
      int64_t rest = piece / across_;
      at[1] = rest % down_ * height_;
      rest /= down_;
      for (int64_t axis = 2; axis < rank_; ++axis) {
        at[axis] = rest % axes_[axis].size;
        rest /= axes_[axis].size;
      }
      std::array<Block, kMaxOperands> blocks;
      for (size_t i = 0; i <= inputs; ++i) {
        const TensorRef& tensor = i < inputs ? call.in[i] : call.out[0];
        int64_t offset = 0;
        for (int64_t axis = 0; axis < rank_; ++axis) offset += at[axis] * axes_[axis].strides[i];
        blocks[i] = {tensor.data + (offset * size_of(tensor.dtype)), axes_[1].strides[i],
                     axes_[0].strides[i]};
      }
      interpreter_.run(blocks.data(), blocks[inputs], std::min(height_, axes_[1].size - at[1]),
                       std::min(width_, axes_[0].size - at[0]), task.scratch);
    }
  }

  // The rows go in runs along the innermost axis that has several.
  void run_rows(const Call& call, Range rows, Task task) const {
    const TensorRef& result = call.out[0];
    const size_t inputs = call.in.size();
    int64_t along = result.rank() - 2;
    while (along > 0 && result.dims[along] == 1) --along;
    for_each_row(rows, result.dims[along], [&](int64_t run, Range part) {
      std::array<Block, kMaxOperands> blocks;
      for (size_t i = 0; i <= inputs; ++i) {
        const TensorRef& tensor = i < inputs ? call.in[i] : result;
        blocks[i] = {tensor.data, 0, 0};
        if (tensor.rank() == 0) continue;
        const int64_t offset = offset_of(run, result.dims.first(along), tensor.strides) +
                               (part.begin * tensor.strides[along]);
        blocks[i] = {tensor.data + (offset * size_of(tensor.dtype)), tensor.strides[along],
                     tensor.stride(-1)};
      }
      interpreter_.run(blocks.data(), blocks[inputs], part.size(), result.dim(-1), task.scratch);
    });
  }

 private:
  static constexpr size_t kMaxOperands = kMaxProgramInputs + 1;

  struct Axis {
    int64_t size = 1;
    std::array<int64_t, kMaxOperands> strides{};  // the inputs', then the result's
  };

  // The fewest axes that walk all operands, at least two, from the result's innermost outwards.
  void merge_axes(const Call& call) {
    const TensorRef& result = call.out[0];
    const size_t last = call.in.size();
    int64_t count = 0;
    for (int64_t axis = result.rank() - 1; axis >= 0; --axis) {
      if (result.dims[axis] == 1) continue;
      Axis& next = axes_[count++];
      next.size = result.dims[axis];
      for (size_t i = 0; i < last; ++i) {
        next.strides[i] = call.in[i].rank() == 0 ? 0 : call.in[i].strides[axis];
      }
      next.strides[last] = result.strides[axis];
    }
    std::sort(axes_.begin(), axes_.begin() + count, [&](const Axis& a, const Axis& b) {
      return std::abs(a.strides[last]) < std::abs(b.strides[last]);
    });
    rank_ = std::min<int64_t>(count, 1);
    for (int64_t axis = 1; axis < count; ++axis) {
      Axis& inner = axes_[rank_ - 1];
      bool continues = true;
      for (size_t i = 0; i <= last; ++i) {
        continues = continues && axes_[axis].strides[i] == inner.strides[i] * inner.size;
      }
      if (continues) {
        inner.size *= axes_[axis].size;
      } else {
        axes_[rank_++] = axes_[axis];
      }
    }
    for (; rank_ < 2; ++rank_) axes_[rank_] = {};
  }

  Interpreter interpreter_;
  std::vector<Axis> axes_;
  int64_t rank_ = 0;
  int64_t width_ = 0;  // of a piece
  int64_t height_ = 0;
  int64_t across_ = 0;  // pieces
  int64_t down_ = 0;
  Split split_;
};

}  // namespace

void lower_program(const Program& program, std::vector<Operand> inputs, const Operand& result,
                   Lowering& l) {
  std::vector<Input> kinds;
  std::ranges::transform(inputs, std::back_inserter(kinds), as_input);
  Interpreter interpreter(program, kinds);
  const int64_t scratch = interpreter.scratch_bytes();
  const bool has_long_rows =
      result.rank() >= 2 && result.dim(-1).typical() >= 16 &&
      std::ranges::all_of(inputs, [](const Operand& x) { return x.has_dense_rows(); });
  l.emit(MapKernel(std::move(interpreter), result.rank()),
         {.name = program.code.empty() ? "Copy" : fmt::format("Map {}", program),
          .in = std::move(inputs),
          .out = {result},
          .scratch = scratch,
          .rowwise = has_long_rows ? std::optional(Rowwise()) : std::nullopt});
}

template <>
void lower(const Map& op, Lowering& l) {
  std::vector<Operand> inputs;
  inputs.reserve(l.input_count());
  for (int64_t i = 0; i < l.input_count(); ++i) inputs.push_back(l.input(i));
  lower_program(op.program, std::move(inputs), l.output_rows(0), l);
}

void lower_copy(const Operand& from, const Operand& to, Lowering& l) {
  lower_program({}, {from}, to, l);
}

}  // namespace ingot::cpu
