// Inputs that take pixels in the place of a normalised image.
#pragma once

#include <optional>

#include "graph/builder.h"
#include "onnx/import.h"

namespace ingot::importer {

// Adds an input of U8 [..., height, width, channels], and gives what the model wants of it.
ValueId add_image_input(Builder& b, const TensorType& wanted, const ImageOption& image);

// Makes the port of the model's input that of the pixels, as far as its declared shape tells.
void declare_pixels(Port& port);

}  // namespace ingot::importer
