#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/ndarrayobject.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/checked.h"
#include "gil.h"

namespace ingot::python {
namespace {

constexpr size_t kDTypes = static_cast<size_t>(last_value(DType{})) + 1;

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// A new reference, as numpy's constructors take one.
PyArray_Descr* new_descriptor(DType dtype) {
  static std::array<PyObject*, kDTypes> known{};
  PyObject*& descriptor = known[std::to_underlying(dtype)];
  if (descriptor == nullptr) {
    const nb::object find = nb::module_::import_("ingot._arrays").attr("numpy_dtype");
    descriptor = find(to_text(format_as(dtype))).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(descriptor));
}

// With no data, it allocates.
nb::object new_array(const TensorView& tensor, void* data) {
  return checked(PyArray_NewFromDescr(
      &PyArray_Type, new_descriptor(tensor.dtype), static_cast<int>(tensor.dims.size()),
      tensor.dims.data(), nullptr, data, data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

std::string_view name_of(nb::handle key, const char* role) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
  if (text != nullptr) return {text, static_cast<size_t>(size)};
  PyErr_Clear();
  throw InvalidArgument("expected a string as the name of each {}, got {}", role,
                        nb::repr(key).c_str());
}

std::string attribute_text(nb::handle object, const char* name) {
  return nb::str(nb::handle(nb::getattr(object, name))).c_str();
}

nb::object as_dict(nb::handle arrays, const char* role) {
  if (PyDict_CheckExact(arrays.ptr()) != 0) return checked(PyDict_Copy(arrays.ptr()));
  if (!nb::hasattr(arrays, "keys")) {
    throw InvalidArgument("expected a mapping from each {}'s name to its array, got {}", role,
                          nb::inst_name(arrays).c_str());
  }
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(arrays);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<DType> array_dtype(nb::handle object) {
  if (PyArray_Check(object.ptr()) == 0) return std::nullopt;
  const PyArray_Descr* descriptor = PyArray_DESCR(as_array(object));
  const int type = descriptor->type_num;
  if (PyTypeNum_ISINTEGER(type)) {
    const DType byte = PyTypeNum_ISSIGNED(type) ? DType::I8 : DType::U8;
    return static_cast<DType>(static_cast<int>(byte) +
                              __builtin_ctzll(PyArray_ITEMSIZE(as_array(object))));
  }
  if (type == NPY_FLOAT) return DType::F32;
  if (type == NPY_DOUBLE) return DType::F64;
  if (type == NPY_HALF) return DType::F16;
  if (type == NPY_BOOL) return DType::Bool;
  if (!PyTypeNum_ISUSERDEF(type)) return std::nullopt;
  const std::string_view name = descriptor->typeobj->tp_name;
  return dtype_named(name.substr(name.rfind('.') + 1));
}

ArrayViews::ArrayViews(nb::handle arrays, const char* role, Access access, nb::handle convert) {
  // A copy, since converting runs code that may change the caller's dict.
  const auto items = nb::borrow<nb::dict>(as_dict(arrays, role));
  held_.reserve(items.size());
  views_.reserve(items.size());
  for (const auto [key, value] : items) {
    const std::string_view name = name_of(key, role);
    nb::object array = array_dtype(value) ? nb::borrow(value) : convert(key, value);
    if (PyArray_Check(array.ptr()) == 0) {
      add_on_device(key, std::move(array), role);
      continue;
    }
    const std::optional<DType> dtype = array_dtype(array);
    if (!dtype) {
      throw InvalidArgument("{} {:?}: Ingot has no dtype {}", role, name,
                            attribute_text(array, "dtype"));
    }
    if (!PyArray_ISCARRAY_RO(as_array(array))) {
      if (access != Access::MayCopy) {
        throw InvalidArgument(
            "{} {:?} is used in place: expected a contiguous, aligned array in native byte order, "
            "got strides {} and dtype {} at {}",
            role, name, attribute_text(array, "strides"), attribute_text(array, "dtype"),
            PyArray_DATA(as_array(array)));
      }
      array =
          checked(PyArray_FromArray(as_array(array), new_descriptor(*dtype), NPY_ARRAY_IN_ARRAY));
    }
    PyArrayObject* dense = as_array(array);
    if (access == Access::Write && !PyArray_ISWRITEABLE(dense)) {
      throw InvalidArgument("{} {:?}: expected a writable array, got a read-only one", role, name);
    }
    const size_t rank = PyArray_NDIM(dense);
    if (rank > kMaxRank) {
      throw InvalidArgument("{} {:?}: rank {} is past the limit of {}", role, name, rank, kMaxRank);
    }
    Held& held = held_.emplace_back(nb::borrow(key), std::move(array));
    std::copy_n(PyArray_DIMS(dense), rank, held.dims.begin());
    views_.push_back({name, *dtype, std::span(held.dims).first(rank), PyArray_DATA(dense)});
  }
}

void ArrayViews::add_on_device(nb::handle key, nb::object tensor, const char* role) {
  const std::string_view name = name_of(key, role);
  const std::optional<DType> dtype = dtype_named(attribute_text(tensor, "dtype"));
  Held& held = held_.emplace_back(nb::borrow(key), std::move(tensor));
  uintptr_t address = 0;
  bool is_valid = dtype && nb::try_cast(held.array.attr("address"), address);
  size_t rank = 0;
  for (const nb::handle dim : nb::object(held.array.attr("shape"))) {
    is_valid = is_valid && rank < kMaxRank && nb::try_cast(dim, held.dims[rank]);
    ++rank;
  }
  if (!is_valid) {
    throw InvalidArgument(
        "{} {:?}: expected an address, a dtype of Ingot's and up to {} dims, got {}", role, name,
        kMaxRank, nb::repr(held.array).c_str());
  }
  views_.push_back({name, *dtype, std::span(held.dims).first(rank), std::bit_cast<void*>(address),
                    Device::Cuda});
}

Device ArrayViews::device() const {
  const bool is_any = std::ranges::contains(views_, Device::Cuda, &TensorView::device);
  return is_any ? Device::Cuda : Device::Cpu;
}

nb::tuple read_dlpack(nb::handle capsule) {
  nb::ndarray<nb::ro, nb::c_contig> tensor;
  if (!nb::try_cast(capsule, tensor, false)) throw nb::type_error("it is not contiguous");
  nb::list shape;
  for (size_t axis = 0; axis < tensor.ndim(); ++axis) shape.append(tensor.shape(axis));
  return nb::make_tuple(reinterpret_cast<uintptr_t>(tensor.data()), tensor.dtype().code,
                        tensor.dtype().bits, shape);
}

NamedTensors ArrayViews::tensors() const {
  NamedTensors tensors;
  for (size_t i = 0; i < views_.size(); ++i) {
    const TensorView& view = views_[i];
    tensors.emplace(view.name, Tensor(view.dtype, {view.dims.begin(), view.dims.end()}, view.data,
                                      share(array(i))));
  }
  return tensors;
}

std::shared_ptr<const void> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            const WithGil gil;
            unless_exiting([&] { Py_DECREF(held); });
          }};
}

nb::object to_array(const TensorView& tensor, const std::shared_ptr<AlignedBuffer>& owner) {
  // A small result is quicker to copy, and one far smaller than its buffer would pin the rest.
  constexpr int64_t kMostCopied = 8192;
  const int64_t bytes = checked_product(tensor.dims) * size_of(tensor.dtype);
  if (owner && bytes > kMostCopied && bytes >= owner->capacity() / 2)
    return shared_array(tensor, owner);
  nb::object array = new_array(tensor, nullptr);
  if (bytes != 0) std::memcpy(PyArray_DATA(as_array(array)), tensor.data, bytes);
  return array;
}

nb::object shared_array(const TensorView& tensor, const std::shared_ptr<const void>& owner) {
  using Owner = std::shared_ptr<const void>;
  nb::object array = new_array(tensor, const_cast<void*>(tensor.data));
  nb::capsule base(new Owner(owner), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  PyArray_SetBaseObject(as_array(array), base.release().ptr());
  return array;
}

nb::str to_text(std::string_view text) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")));
}

}  // namespace ingot::python
