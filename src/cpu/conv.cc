// Convolution as a matrix product whose rows are read in place through a table of pointers.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/lower.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kMostTableBytes = 256 << 10;

// A row of the product is in segments: one for each tap, or where a tap has few channels, one for
// all the taps along the last axis, which then lie side by side.
struct Segments {
  int64_t count = 0;
  int64_t taps = 1;  // in each
  int64_t most_rows = 0;
};

// Inputs: x, the weights and for bytes the padding. Values: the pads before, then the output's
// spatial sizes.
class ConvKernel {
 public:
  ConvKernel(const Conv& op, Storage storage, Segments segments, Epilogue epilogue)
      : kernel_(op.window.kernel),
        strides_(op.window.strides),
        dilations_(op.window.dilations),
        groups_(op.groups),
        skips_padding_(storage != Storage::Plain && op.late_encoding == Encoding::Plain),
        segments_(segments),
        multiplier_(storage, std::move(epilogue)) {}

  int64_t prepare(const Call& call) {
    channels_ = call.in[0].dim(-1) / groups_;
    filters_ = call.out[0].dim(1) / groups_;
    const int64_t depth = segments_.count * segments_.taps * channels_;
    multiplier_.prepare(1, call.out[0].dim(0), filters_, depth, groups_, call.threads,
                        segments_.most_rows);
    table_offset_ =
        Multiplier::scratch_bytes(multiplier_.storage(), segments_.most_rows, filters_, depth)
            .value();
    return multiplier_.grid().tasks();
  }

  void run(const Call& call, Task task) const {
    convolve(call, multiplier_.grid()[task.index], task);
  }
  void run_rows(const Call& call, Range rows, Task task) const {
    convolve(call, {0, rows, {0, filters_}}, task);
  }

 private:
  void convolve(const Call& call, const Grid::Piece& piece, const Task& task) const {
    const TensorRef& w = call.in[1];
    auto* own = multiplier_.epilogue().own_scratch<std::byte>(task);
    auto* table = reinterpret_cast<const float**>(own + table_offset_);
    auto* zeros = reinterpret_cast<float*>(table + (segments_.count * segments_.most_rows));
    const int64_t zero_count = segments_.taps * channels_ * groups_;
    const bool is_bytes = multiplier_.storage() == Storage::Bytes;
    const uint8_t padding = is_bytes ? *call.in[2].as<uint8_t>() : 0;
    std::memset(zeros, padding, zero_count * sizeof(float));

    for_each_block(piece.rows, multiplier_.block_rows(), [&](Range rows) {
      fill_table(call, rows, table, zeros, zeros + zero_count);
      for (int64_t g = 0; g < groups_; ++g) {
        Weights weights{w.as<float>()};
        if (is_in_panels(multiplier_.storage())) {
          weights = {weights.data + (g * w.stride(0)), kPanelWidth, w.stride(1)};
        } else if (multiplier_.storage() == Storage::Plain) {
          weights = {weights.data + (g * filters_ * w.stride(1)), w.stride(0), w.stride(1)};
        }
        multiplier_.run({.depth = segments_.taps * channels_,
                         .a_table = table,
                         .segments = segments_.count,
                         .a_skip = g * channels_,
                         .a_zeros = skips_padding_ && padding == 0 ? zeros : nullptr},
                        weights, rows, piece.columns, g * filters_, call, task);
      }
    });
  }

  // `spare` takes copies of the segments that are partly padding.
  void fill_table(const Call& call, Range rows, const float** table, const float* zeros,
                  float* spare) const {
    const TensorRef& x = call.in[0];
    const int64_t last = std::ssize(kernel_) - 1;
    const int64_t* pads = call.values.data();
    const int64_t* output = pads + last + 1;
    const int64_t width = x.dims[last + 1];
    const int64_t pixel = x.strides[last + 1];
    const int64_t stride = strides_[last];
    const int64_t across = kernel_[last] / segments_.taps;

    // One line of the output at a time.
    for (int64_t row = rows.begin; row < rows.end;) {
      std::array<int64_t, kMaxRank> at;
      int64_t image = row;
      for (int64_t axis = last; axis >= 0; --axis) {
        at[axis] = image % output[axis];
        image /= output[axis];
      }
      const int64_t count = std::min(output[last] - at[last], rows.end - row);
      const float** entries = table + (row - rows.begin);
      std::array<int64_t, kMaxRank> tap{};
      for (int64_t segment = 0; segment < segments_.count; segment += across) {
        int64_t offset = image * x.strides[0];
        bool is_inside = true;
        for (int64_t axis = 0; axis < last; ++axis) {
          const int64_t i =
              (at[axis] * strides_[axis]) + (tap[axis] * dilations_[axis]) - pads[axis];
          is_inside = is_inside && i >= 0 && i < x.dims[axis + 1];
          offset += is_inside ? i * x.strides[axis + 1] : 0;
        }
        const float* line = x.as<float>() + offset;
        for (int64_t t = 0; t < across; ++t, entries += rows.size()) {
          const int64_t start = (at[last] * stride) + (t * dilations_[last]) - pads[last];
          const auto edge = [&](int64_t i) {
            const int64_t left = start + (i * stride);
            const int64_t from = std::max<int64_t>(left, 0);
            const int64_t to = std::min(left + segments_.taps, width);
            if (!is_inside || from >= to) return zeros;
            std::copy_n(zeros, segments_.taps * channels_, spare);
            std::copy_n(line + (from * pixel), (to - from) * channels_,
                        spare + ((from - left) * channels_));
            return static_cast<const float*>(
                std::exchange(spare, spare + (segments_.taps * channels_)));
          };
          int64_t begin = 0;
          int64_t end = count;
          for (; begin < end && (!is_inside || start + (begin * stride) < 0); ++begin) {
            entries[begin] = edge(begin);
          }
          for (; end > begin && start + ((end - 1) * stride) + segments_.taps > width; --end) {
            entries[end - 1] = edge(end - 1);
          }
          const float* next = line + ((start + (begin * stride)) * pixel);
          for (int64_t i = begin; i < end; ++i, next += stride * pixel) entries[i] = next;
        }
        for (int64_t axis = last - 1; axis >= 0 && ++tap[axis] == kernel_[axis]; --axis) {
          tap[axis] = 0;
        }
      }
      row += count;
    }
  }

  Ints kernel_;
  Ints strides_;
  Ints dilations_;
  int64_t groups_;
  bool skips_padding_;  // only for weights that were packed ahead, which are finite

  Segments segments_;
  Multiplier multiplier_;

  int64_t channels_ = 0;  // of one group
  int64_t filters_ = 0;
  int64_t table_offset_ = 0;  // in the scratch
};

bool is_pointwise(const Conv& op, const Operand& x) {
  const Window& window = op.window;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    if (window.kernel[axis] != 1 || window.strides[axis] != 1 || window.pads_before[axis] != 0 ||
        window.output[axis] != x.dim(axis + 1)) {
      return false;
    }
  }
  return op.groups == 1;
}

Segments segments_of(const Conv& op, const Operand& x) {
  constexpr int64_t kFewChannels = 16;
  const Window& window = op.window;
  const Dim& channels = x.dim(-1);
  const bool joins = op.groups == 1 && window.dilations.back() == 1 &&
                     channels.bounds().hi <= kFewChannels && x.strides[x.rank() - 2] == channels;
  Segments segments{.taps = joins ? window.kernel.back() : 1};
  segments.count = window.taps() / segments.taps;
  const int64_t row_bytes = checked_mul(window.taps(), joins ? 4 * channels.bounds().hi : 0) +
                            checked_mul(segments.count, 8);
  segments.most_rows = std::clamp<int64_t>(kMostTableBytes / row_bytes, 6, kMostBlockRows);
  return segments;
}

void lower_direct(const Conv& op, Storage storage, const Operand& x, const Operand& w,
                  Lowering& l) {
  const int64_t first_operand = storage == Storage::Bytes ? 3 : 2;
  if (const std::optional<Operand> rows = x.as_rows(); rows && is_pointwise(op, x)) {
    lower_product("Conv 1x1", *rows, w, storage, op.epilogue, l, first_operand);
    return;
  }

  const Dim depth = floor_div(x.dim(-1), op.groups) * op.window.taps();
  const Segments segments = segments_of(op, x);
  const Dim copies = segments.taps == 1 ? Dim(0) : depth * segments.most_rows;
  Launch launch{
      .name = "Conv",
      .in = {x, w},
      .values = op.window.pads_before,
      .scratch = Multiplier::scratch_bytes(storage, segments.most_rows,
                                           floor_div(l.output_type(0).dim(-1), op.groups), depth) +
                 (segments.count * segments.most_rows * 8) +
                 (((x.dim(-1) * segments.taps) + copies) * 4),
      .flops = 2 * element_count(l.output_type(0).shape) * depth,
      .rowwise = rows_under(op.window, x, true)};
  launch.values.append_range(op.window.output);
  if (storage == Storage::Bytes) launch.in.push_back(l.input(2));
  describe_product(launch, storage);
  const Epilogue epilogue(op.epilogue, first_operand, l, launch, sums_of(storage));
  epilogue.emit(ConvKernel(op, storage, segments, epilogue), std::move(launch), l);
}

}  // namespace

template <>
void lower(const Conv& op, Lowering& l) {
  const bool is_packed = op.encoding != Encoding::Plain;
  const Dim& filters = l.output_type(0).dim(-1);
  if (op.late_encoding != Encoding::Plain) {
    const Conv encoded{op.window, 1, op.late_encoding, filters.value(), op.epilogue};
    const Operand w = encode_late(op, l);
    if (tile_size(encoded.encoding) != 1) return lower_winograd(encoded, w, l);
    return lower_direct(op, Storage::Panels, l.dense_rows(l.input(0)), w, l);
  }
  if (tile_size(op.encoding) != 1) {
    lower_winograd(op, l.dense_input(1), l);
    return;
  }
  // The weights decide, as the channels of the input may be symbolic.
  const int64_t count = filters.known().value_or(0);
  if (op.is_depthwise(count, count) &&
      (is_packed ? l.input(1).dim(0) == 1 : l.input(1).dim(-2) * op.groups == count)) {
    lower_depthwise(op, l);
    return;
  }
  const Operand x = l.dense_rows(l.input(0));
  const Dim depth = floor_div(x.dim(-1), op.groups) * op.window.taps();
  const Operand w = is_packed ? l.dense_input(1) : l.reshaped(l.input(1), {depth, filters});
  lower_direct(op, storage_of(op), x, w, l);
}

template <>
void lower(const IntegerConv& op, Lowering& l) {
  if (tile_size(op.encoding) != 1) {
    return lower_winograd(
        {op.window, 1, op.encoding, op.columns.value(), op.epilogue, Scaling::Int16},
        l.dense_input(1), l);
  }
  lower_direct({.window = op.window, .groups = op.groups, .epilogue = op.epilogue}, Storage::Bytes,
               as_words(l, l.input(0)), as_words(l, l.input(1)), l);
}

}  // namespace ingot::cpu
