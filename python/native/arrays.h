// numpy's C interface, which is several times quicker than the buffer protocol and knows the
// dtypes of ml_dtypes.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/context.h"

namespace ingot::python {

namespace nb = nanobind;

void import_numpy();

// None unless the object is a numpy array of a dtype that Ingot has.
std::optional<DType> array_dtype(nb::handle object);

// A dict of arrays as views, which stay valid without the GIL for as long as this lives.
class ArrayViews {
 public:
  enum class Access : uint8_t {
    MayCopy,  // an array that is not dense is copied
    Read,
    Write,
  };

  ArrayViews() = default;
  // `convert(name, value)` makes an array or a DeviceTensor of anything else, or raises an error.
  ArrayViews(nb::handle arrays, const char* role, Access access, nb::handle convert);

  std::span<const TensorView> views() const { return views_; }
  nb::handle array(size_t index) const { return held_[index].array; }
  // Each tensor keeps its array alive.
  NamedTensors tensors() const;
  // The GPU if any of them is there.
  Device device() const;

 private:
  void add_on_device(nb::handle key, nb::object tensor, const char* role);

  struct Held {
    nb::object name;
    nb::object array;
    std::array<int64_t, kMaxRank> dims;
  };
  std::vector<Held> held_;
  std::vector<TensorView> views_;
};

// The address, the dtype's code and bits, and the shape that a DLPack capsule has. Raises an error
// unless the tensor is contiguous.
nb::tuple read_dlpack(nb::handle capsule);

// Keeps the object alive, and may be dropped without the GIL.
std::shared_ptr<const void> share(nb::handle object);

// Shares the owner's memory where that is worth it, and otherwise copies.
nb::object to_array(const TensorView& tensor, const std::shared_ptr<AlignedBuffer>& owner = {});
// Always shares.
nb::object shared_array(const TensorView& tensor, const std::shared_ptr<const void>& owner);

// Models may hold text that is not UTF-8.
nb::str to_text(std::string_view text);

}  // namespace ingot::python
