// usage: ingot_encode ARRAYS.npz STEM
//
// Saves the product of the arrays x and w as STEM-eENCODING-sSCALING.ingot, in each form that its
// type rule allows. The compiler would pick most of them only for weights too large to commit.
#include "cpu/encode.h"

#include "cli/npy.h"
#include "format/file.h"
#include "graph/builder.h"

namespace ingot {
namespace {

// None for a matrix. That of a channels-last convolution is padded by one.
Window window_of(const Tensor& x, const Tensor& w) {
  const size_t rank = w.dims().size() - 2;
  Window window{
      {w.dims().begin(), w.dims().end() - 2}, Ints(rank, 1), Ints(rank, 1), Shape(rank, 1)};
  for (size_t i = 0; i < rank; ++i) window.output.emplace_back(x.dims()[i + 1] + 3 - w.dims()[i]);
  return window;
}

Op product(const Window& window, int64_t groups, int64_t columns, Encoding encoding,
           Scaling scaling) {
  if (window.rank() == 0)
    return MatMul{.encoding = encoding, .columns = columns, .scaling = scaling};
  return Conv{.window = window,
              .groups = groups,
              .encoding = encoding,
              .columns = columns,
              .scaling = scaling};
}

Tensor encoded(const Tensor& w, const Window& window, int64_t groups, Encoding encoding,
               Scaling scaling) {
  const Tiling tiling(window, encoding);
  if (scaling != Scaling::None) return cpu::encode_scaled(w, tiling, scaling).value();
  if (window.rank() == 0 && encoding == Encoding::Panels) {
    if (const std::optional<Tensor> halves = cpu::encode_halves(w)) return *halves;
  }
  return encoding == Encoding::Plain ? w : cpu::encode_weights(w, groups, tiling);
}

void save(const Tensor& x, const Tensor& w, Encoding encoding, Scaling scaling,
          const std::string& path) {
  Module module{.inputs = {{.name = "x"}}, .outputs = {{.name = "y"}}};
  Builder b(module.graph);
  const Window window = window_of(x, w);
  const int64_t groups = x.dims().back() / w.dims().end()[-2];
  if (groups != 1 && scaling != Scaling::None) return;
  b.output(b.add(product(window, groups, w.dims().back(), encoding, scaling),
                 {b.input(x.type()), b.constant(encoded(w, window, groups, encoding, scaling))}));
  save_module(module, path, {.durable = false});
}

void save_exact(const Tensor& x, const Tensor& w, Encoding encoding, const std::string& path) {
  Module module{.inputs = {{.name = "x", .dtype = DType::U8}},
                .outputs = {{.name = "y", .dtype = DType::I32}}};
  Builder b(module.graph);
  const IntegerConv op{.window = window_of(x, w), .columns = w.dims().back(), .encoding = encoding};
  const Tensor planes = cpu::encode_exact(w, Tiling(op.window, encoding));
  b.output(b.add(op, {b.input(x.type()), b.constant(planes), b.scalar(DType::U8, 0)}));
  save_module(module, path, {.durable = false});
}

void save_all(const Tensor& x, const Tensor& w, std::string_view stem) {
  for (int e = 0; e <= static_cast<int>(last_value(Encoding{})); ++e) {
    for (int s = 0; s <= static_cast<int>(last_value(Scaling{})); ++s) {
      const auto encoding = static_cast<Encoding>(e);
      const auto scaling = static_cast<Scaling>(s);
      if (encoding == Encoding::Plain && scaling != Scaling::None) continue;
      if (w.dims().size() == 2 && tile_size(encoding) != 1) continue;
      const std::string path = fmt::format("{}-e{}-s{}.ingot", stem, e, s);
      if (x.dtype() == DType::F32) {
        save(x, w, encoding, scaling, path);
      } else if (tile_size(encoding) != 1 && scaling == Scaling::None) {
        save_exact(x, w, encoding, path);
      }
    }
  }
}

}  // namespace
}  // namespace ingot

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const ingot::NamedTensors arrays = ingot::cli::read_npz(argv[1]);
  ingot::save_all(arrays.at("x"), arrays.at("w"), argv[2]);
}
