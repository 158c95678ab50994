#include "cpu/simd/depthwise.h"

#include <algorithm>

#include "core/checked.h"
#include "cpu/epilogue.h"
#include "cpu/lower.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

// Inputs: x [batch, height, width, C] and the weights. Values: two pads, two sizes of the output.
class DepthwiseKernel {
 public:
  DepthwiseKernel(Window window, int64_t group_size, Epilogue epilogue)
      : window_(std::move(window)),
        group_size_(group_size),
        epilogue_(std::move(epilogue)),
        phases_(window_.strides[1] == 1 ? window_.dilations[1] : 1),
        convolve_(depthwise_function(window_.kernel[1], window_.strides[1],
                                     window_.dilations[1] / phases_, group_size)) {}

  int64_t prepare(const Call& call) {
    constexpr int64_t kPieceElements = 8192;  // the results stay in cache for the epilogue
    const int64_t channels = call.out[0].dim(1);
    const int64_t width = call.values[3];
    piece_ = std::min(width, round_up(ceil_div(kPieceElements, channels), 8 * phases_));
    // Whole lines where there are enough, as the rest of a line makes a short tile.
    const int64_t rows = call.out[0].dim(0);
    unit_ = rows / width >= 8 * call.threads ? width : 1;
    const double cycles = (0.04 * window_.taps() * group_size_) + 0.15 + epilogue_.cycles();
    split_ = Split(rows / unit_, cycles * unit_ * channels, call.threads);
    return split_.tasks();
  }

  void run(const Call& call, Task task) const {
    const Range units = split_[task.index];
    run_rows(call, {units.begin * unit_, units.end * unit_}, task);
  }

  void run_rows(const Call& call, Range rows, Task task) const {
    const TensorRef& x = call.in[0];
    const TensorRef& w = call.in[1];
    const TensorRef& y = call.out[0];
    const int64_t height = call.values[2];
    const int64_t width = call.values[3];
    const int64_t dilation = window_.dilations[0];
    const Finish finish = epilogue_.finish(call);
    const bool is_packed = w.rank() == 4;
    DepthwiseLine p{.channels = y.dim(1),
                    .group_size = group_size_,
                    .line_stride = x.stride(1) * dilation,
                    .pixel_stride = x.stride(2),
                    .width = x.dim(2),
                    .taps = window_.kernel[1],
                    .stride = window_.strides[1],
                    .dilation = window_.dilations[1] / phases_,
                    .tap_stride = w.stride(-2) * group_size_,
                    .panel_stride = is_packed ? w.stride(1) : kPanelWidth,
                    .y_stride = y.stride(0)};
    for (int64_t row = rows.begin; row < rows.end; row += p.pixels) {
      const int64_t line = row / width;
      const int64_t pixel = row % width;
      const int64_t top = (line % height * window_.strides[0]) - call.values[0];
      const int64_t first = top < 0 ? ceil_div(-top, dilation) : 0;
      const int64_t last = ceil_div(std::max<int64_t>(x.dim(1) - top, 0), dilation);

      p.pixels = std::min({piece_, width - pixel, rows.end - row});
      p.x = x.as<float>() + (line / height * x.stride(0)) +
            ((top + (first * dilation)) * x.stride(1));
      p.lines = std::min(last, window_.kernel[0]) - first;
      p.left = (pixel * p.stride) - call.values[1];
      p.weights = w.as<float>() + (first * p.taps * p.tap_stride);
      p.y = y.as<float>() + (row * p.y_stride);
      p.finish = finish.from(row, 0);
      phases_ == 1 ? convolve_(p) : convolve_phases(p);
      epilogue_.complete(call, {row, row + p.pixels}, {0, p.channels}, task);
    }
  }

 private:
  // Pixels that are a dilation apart make a line of their own, whose taps lie side by side.
  void convolve_phases(const DepthwiseLine& whole) const {
    for (int64_t phase = 0; phase < std::min(phases_, whole.pixels); ++phase) {
      DepthwiseLine p = whole;
      p.left = floor_div(whole.left + phase, phases_);
      const int64_t first = whole.left + phase - (p.left * phases_);
      p.pixels = ceil_div(whole.pixels - phase, phases_);
      p.width = ceil_div(std::max<int64_t>(whole.width - first, 0), phases_);
      p.x += first * p.pixel_stride;
      p.y += phase * p.y_stride;
      p.finish = p.finish.from(phase, 0);
      for (int64_t* stride : {&p.pixel_stride, &p.y_stride, &p.finish.addend_stride})
        *stride *= phases_;
      convolve_(p);
    }
  }

  Window window_;
  int64_t group_size_;
  Epilogue epilogue_;
  int64_t phases_;
  DepthwiseFunction convolve_;
  int64_t piece_ = 0;  // pixels
  int64_t unit_ = 0;   // pixels of which tasks have a multiple
  Split split_;
};

}  // namespace

void lower_depthwise(const Conv& op, Lowering& l) {
  Window window = op.window;
  Operand x = l.dense_rows(l.input(0));
  if (window.rank() == 1) {
    for (Ints* field : {&window.kernel, &window.strides, &window.dilations}) {
      field->insert(field->begin(), 1);
    }
    window.pads_before.insert(window.pads_before.begin(), 0);
    window.output.insert(window.output.begin(), 1);
    x = l.reshaped(x, {x.dim(0), 1, x.dim(1), x.dim(2)});
  }
  Operand w = l.dense_input(1);
  const int64_t channels = l.output_type(0).dim(-1).value();
  const int64_t group_size = channels / op.groups;
  const int64_t depth = window.taps() * group_size;
  if (op.encoding == Encoding::Plain) w = l.reshaped(w, {depth, channels});
  Launch launch{
      .name = "Conv depthwise",
      .in = {x, w},
      .values = {window.pads_before[0], window.pads_before[1], window.output[0], window.output[1]},
      .flops = 2 * element_count(l.output_type(0).shape) * depth,
      .rowwise = rows_under(op.window, l.input(0), true)};
  const Epilogue epilogue(op.epilogue, 2, l, launch);
  epilogue.emit(DepthwiseKernel(std::move(window), group_size, epilogue), std::move(launch), l);
}

}  // namespace ingot::cpu
