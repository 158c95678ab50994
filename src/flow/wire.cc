#include "flow/wire.h"

#include <algorithm>
#include <cstring>

#include "core/aligned_buffer.h"
#include "core/checked.h"
#include "flow/errors.h"
#include "flow/tensors.h"

namespace ingot::flow {
namespace {

// Of the tensor whose name starts at `offset`.
TensorHeader header_of(const Tensor& tensor, int64_t offset) {
  TensorHeader header{.dtype = static_cast<uint32_t>(tensor.dtype)};
  header.name_offset = offset;
  header.name_bytes = tensor.name.size();
  header.data_offset = round_up(offset + std::ssize(tensor.name), kAlignment);
  header.data_bytes = byte_size(tensor);
  if (header.data_bytes != 0 && !tensor.data) throw misuse("tensor {:?} has no data", tensor.name);
  header.rank = header.storage_rank = tensor.dims.size();
  std::ranges::copy(tensor.dims, header.shape.begin());
  header.storage_shape = header.shape;
  return header;
}

int64_t end_of(const TensorHeader& header) {
  return checked_add(header.data_offset, header.data_bytes);
}

Tensor read_tensor(const TensorHeader& header, std::span<const std::byte> memory,
                   RequestId request) {
  const auto require = [](bool holds, std::string_view problem) {
    if (!holds) throw misuse("a tensor's header {}", problem);
  };
  const auto lies_inside = [&](uint64_t offset, uint64_t bytes) {
    return offset <= memory.size() && bytes <= memory.size() - offset;
  };
  require(header.magic == TensorHeader::kMagic, "is damaged");
  require(header.version == TensorHeader::kVersion, "is of another version");
  require(header.request == request, "is of another request");
  require(header.rank <= kMaxRank, "has a rank past the limit");
  require(header.layout == TensorHeader::kRowMajor, "has an unknown layout");
  require(header.storage_rank == header.rank && header.storage_shape == header.shape,
          "has a storage shape that its layout does not give");
  require(lies_inside(header.name_offset, header.name_bytes) &&
              lies_inside(header.data_offset, header.data_bytes),
          "points outside the message");
  require(header.data_offset % kAlignment == 0, "points to data that is not aligned");
  Tensor tensor{
      {reinterpret_cast<const char*>(memory.data()) + header.name_offset, header.name_bytes},
      static_cast<ingot_dtype>(header.dtype),
      {header.shape.begin(), header.shape.begin() + header.rank},
      {std::shared_ptr<void>(), memory.data() + header.data_offset}};
  require(header.data_bytes == static_cast<uint64_t>(byte_size(tensor)),
          "has a byte size that its shape does not give");
  return tensor;
}

}  // namespace

int64_t wire_size(const Tensors& tensors) {
  int64_t offset = tensors.size() * sizeof(TensorHeader);
  for (const Tensor& tensor : tensors) offset = end_of(header_of(tensor, offset));
  return offset;
}

void write_tensors(const Tensors& tensors, RequestId request, std::byte* memory) {
  int64_t offset = tensors.size() * sizeof(TensorHeader);
  for (size_t i = 0; i < tensors.size(); ++i) {
    TensorHeader header = header_of(tensors[i], offset);
    header.request = request;
    std::memcpy(memory + (i * sizeof header), &header, sizeof header);
    std::ranges::copy(std::as_bytes(std::span(tensors[i].name)), memory + header.name_offset);
    std::copy_n(static_cast<const std::byte*>(tensors[i].data.get()), header.data_bytes,
                memory + header.data_offset);
    offset = end_of(header);
  }
}

Tensors read_tensors(std::span<const std::byte> memory, uint64_t count, RequestId request) {
  if (count > memory.size() / sizeof(TensorHeader)) {
    throw misuse("a message of {} bytes cannot hold {} tensors", memory.size(), count);
  }
  Tensors tensors;
  for (uint64_t i = 0; i < count; ++i) {
    TensorHeader header;  // a copy, which the other process cannot change once it is checked
    std::memcpy(&header, memory.data() + (i * sizeof header), sizeof header);
    tensors.push_back(read_tensor(header, memory, request));
  }
  return tensors;
}

}  // namespace ingot::flow
