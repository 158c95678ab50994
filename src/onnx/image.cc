#include "onnx/image.h"

#include <algorithm>

#include "onnx/tensor_data.h"

namespace ingot::importer {
namespace {

bool may_be_channels(int64_t size) { return size >= 1 && size <= 4; }

// PyTorch's models have their channels before the height, and TensorFlow's after the width.
std::optional<int64_t> channel_axis(const Ints& sizes) {
  const int64_t rank = std::ssize(sizes);
  for (const int64_t axis : {rank - 3, rank - 1}) {
    if (rank >= 3 && may_be_channels(sizes[axis])) return axis;
  }
  return std::nullopt;
}

template <class T>
std::vector<T> channels_last(std::vector<T> dims, int64_t axis) {
  std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.end());
  return dims;
}

double of_channel(const std::vector<double>& numbers, int64_t channel, int64_t channels) {
  if (numbers.size() != 1 && std::ssize(numbers) != channels) {
    throw InvalidArgument("expected a mean and std of 1 or {} numbers, got {}", channels,
                          numbers.size());
  }
  return numbers[numbers.size() == 1 ? 0 : channel];
}

}  // namespace

ValueId add_image_input(Builder& b, const TensorType& wanted, const ImageOption& image) {
  Ints sizes;
  for (const Dim& dim : wanted.shape) sizes.push_back(dim.known().value_or(-1));
  const std::optional<int64_t> axis = channel_axis(sizes);
  if (!axis || !is_float(wanted.dtype)) {
    throw InvalidArgument(
        "expected floats with a fixed number of 1 to 4 channels before the height or after the "
        "width, got {}; the option shape can fix that number",
        wanted);
  }
  const int64_t channels = sizes[*axis];
  if (image.swap && channels != 3) {
    throw InvalidArgument("swap takes 3 channels, but there are {}", channels);
  }
  std::vector<float> gains;
  std::vector<float> shifts;
  for (int64_t i = 0; i < channels; ++i) {
    const int64_t channel = image.swap ? channels - 1 - i : i;
    const double deviation = of_channel(image.deviation, channel, channels);
    gains.push_back(static_cast<float>(image.scale / deviation));
    shifts.push_back(static_cast<float>(-of_channel(image.mean, channel, channels) / deviation));
  }
  const int64_t last = wanted.rank() - 1;
  ValueId x = b.cast(b.input({DType::U8, channels_last(wanted.shape, *axis)}), DType::F32);
  x = b.map(Fn::MulAdd, {x, b.constant(Tensor::of(gains)), b.constant(Tensor::of(shifts))});
  if (image.swap) x = b.slice(x, last, channels - 1, channels, -1);
  return b.move_axis(x, last, *axis);
}

void declare_pixels(Port& port) {
  port.dtype = DType::U8;
  port.declared_type = tensor_type_name(DType::U8);
  Ints sizes;
  for (const DeclaredDim& dim : port.declared_shape) sizes.push_back(dim.size);
  const std::optional<int64_t> axis = channel_axis(sizes);
  port.declared_shape =
      axis ? channels_last(port.declared_shape, *axis) : std::vector<DeclaredDim>(sizes.size());
}

}  // namespace ingot::importer
