#include "cli/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/checked.h"
#include "core/file.h"
#include "graph/ops/views.h"
#include "runtime/evaluate.h"

namespace ingot::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Reads a file from front to back.
class Cursor {
 public:
  explicit Cursor(const SharedBytes& file)
      : rest_(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()) {}

  bool skips(std::string_view prefix) {
    return rest_.starts_with(prefix) && !take(prefix.size()).empty();
  }

  std::string_view take(size_t size) {
    if (size > rest_.size()) throw InvalidArgument("the file is cut short");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  size_t take_number(size_t width) {
    size_t number = 0;
    std::memcpy(&number, take(width).data(), width);
    return number;
  }

 private:
  std::string_view rest_;
};

// Such as "f4", without the byte order.
std::string code_of(DType dtype) {
  if (dtype == DType::Bool) return "b1";
  const char kind = dtype > DType::F16 ? 'V' : format_as(dtype)[0];
  return fmt::format("{}{}", kind, size_of(dtype));
}

// The header is a Python dict. Gives what lies between the brackets or quotes of one value.
std::string_view value_of(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(fmt::format("'{}':", key));
  const size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size() + 3);
  const size_t end = start == std::string_view::npos ? start : header.find(close, start + 1);
  if (end == std::string_view::npos) throw InvalidArgument("the header has no {}", key);
  return header.substr(start + 1, end - start - 1);
}

DType dtype_in(std::string_view descr) {
  for (int number = 0; number <= static_cast<int>(DType::F16); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (!descr.empty() && descr.substr(1) == code_of(dtype)) return dtype;
  }
  throw InvalidArgument("cannot read the dtype {:?}", descr);
}

Ints dims_in(std::string_view text) {
  Ints dims;
  for (size_t at = 0; (at = text.find_first_not_of(", ", at)) != std::string_view::npos;) {
    const auto [end, problem] =
        std::from_chars(&text[at], text.data() + text.size(), dims.emplace_back());
    if (problem != std::errc()) throw InvalidArgument("cannot read the shape ({})", text);
    at = end - text.data();
  }
  return dims;
}

// In the file's own memory, unless that is not aligned.
Tensor tensor_at(std::string_view data, DType dtype, const Ints& dims, const SharedBytes& file) {
  if (reinterpret_cast<uintptr_t>(data.data()) % size_of(dtype) == 0) {
    return {dtype, dims, data.data(), file.owner};
  }
  Tensor copy(dtype, dims);
  std::memcpy(copy.mutable_data(), data.data(), data.size());
  return copy;
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  const int64_t width = size_of(tensor.dtype());
  const Tensor bytes(DType::U8, {tensor.size(), width}, tensor.data(), nullptr);
  const Slice backwards{{0, width - 1}, {tensor.size(), width}, {1, -1}};
  const auto swapped = std::make_shared<Tensor>(evaluate_op(backwards, {&bytes, 1})[0]);
  return {tensor.dtype(), tensor.dims(), swapped->data(), swapped};
}

// Of elements that lie in column-major order.
Tensor in_row_major(const Tensor& tensor) {
  Ints backwards = identity_permutation(std::ssize(tensor.dims()));
  std::ranges::reverse(backwards);
  const Tensor stored = tensor.reshaped(permuted(tensor.dims(), backwards));
  return evaluate_op(Transpose{backwards}, {&stored, 1})[0];
}

Tensor read_array(Cursor& cursor, const SharedBytes& file) {
  if (!cursor.skips(kMagic)) throw InvalidArgument("this is not a .npy file");
  const bool is_first_version = cursor.take(2)[0] == 1;
  const std::string_view header = cursor.take(cursor.take_number(is_first_version ? 2 : 4));
  const std::string_view descr = value_of(header, "descr", '\'', '\'');
  const DType dtype = dtype_in(descr);
  const Ints dims = dims_in(value_of(header, "shape", '(', ')'));
  const std::string_view data = cursor.take(checked_mul(checked_product(dims), size_of(dtype)));

  Tensor tensor = tensor_at(data, dtype, dims, file);
  if (tensor.size() == 0) return tensor;
  if (descr[0] == '>') tensor = with_bytes_swapped(tensor);
  const bool is_column_major = header.contains("'fortran_order': True");
  return is_column_major ? in_row_major(tensor) : tensor;
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const SharedBytes file = map_file(path);
  Cursor cursor(file);
  return with_context(path, [&] { return read_array(cursor, file); });
}

NamedTensors read_npz(const std::string& path) {
  const SharedBytes file = map_file(path);
  Cursor cursor(file);
  NamedTensors tensors;
  with_context(path, [&] {
    while (cursor.skips("PK\x03\x04")) {
      cursor.take(4);  // the version and flags
      if (cursor.take_number(2) != 0) throw InvalidArgument("save it without compression");
      cursor.take(16);  // the time, checksum and sizes
      const size_t name_size = cursor.take_number(2);
      const size_t extra_size = cursor.take_number(2);
      std::string_view name = cursor.take(name_size);
      if (name.ends_with(".npy")) name.remove_suffix(4);
      cursor.take(extra_size);
      tensors[std::string(name)] = read_array(cursor, file);
    }
    if (!cursor.skips("PK")) throw InvalidArgument("this is not a .npz file");
  });
  return tensors;
}

void write_npy(const std::string& path, const TensorView& tensor) {
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}",
                                   code_of(tensor.dtype), fmt::join(tensor.dims, ", "),
                                   tensor.dims.size() == 1 ? "," : "");
  const int64_t lead = std::ssize(kMagic) + 4;
  header.resize(round_up(lead + std::ssize(header) + 1, kAlignment) - lead, ' ');
  header.back() = '\n';
  const std::string start =
      fmt::format("{}\x01{:c}{:c}{:c}{}", kMagic, '\0', static_cast<char>(header.size() % 256),
                  static_cast<char>(header.size() / 256), header);
  PendingFile pending(path);
  pending.file().write(0, std::as_bytes(std::span(start)));
  pending.file().write(std::ssize(start), checked_bytes("output", tensor));
  pending.commit();
}

}  // namespace ingot::cli
