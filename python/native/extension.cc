#include "extension.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "core/checked.h"
#include "cpu/items.h"
#include "engine/cache.h"
#include "engine/engine.h"
#include "engine/graph_builder.h"
#include "flow_values.h"
#include "runtime/views.h"

namespace ingot::python {
namespace {

// An exception of a user's function. It gathers context on the way up, and keeps its traceback.
struct FunctionFailed : Error, Raised {
  FunctionFailed(Failure failure, const Raised& raised)
      : Error(failure, nb::repr(raised.object.get()).c_str()), Raised(raised) {}
};

void translate_failure(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FunctionFailed& error) {
    const nb::handle cause = error.object.get();
    nb::object raised = nb::borrow(cause);
    if (nb::isinstance(cause, PyExc_Exception)) {  // unlike KeyboardInterrupt
      const char* kind = error.failure() == Failure::Run ? "RunError" : "InvalidModel";
      raised = nb::module_::import_("ingot._errors").attr(kind)(to_text(error.what()));
      raised.attr("__cause__") = cause;
    }
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

template <class Body>
auto call_python(Failure failure, const Body& body) {
  const WithGil gil;
  try {
    return body();
  } catch (const PythonError& error) {
    throw FunctionFailed(failure, error);
  } catch (const nb::python_error& error) {
    throw FunctionFailed(failure, {hold(error.value())});
  }
}

nb::handle held(const std::shared_ptr<const void>& shared) {
  return static_cast<const PyObject*>(shared.get());
}

nb::object dim_object(const Dim& dim) {
  return dim.is_constant() ? nb::int_(dim.value()) : nb::cast(dim, nb::rv_policy::copy);
}

nb::tuple type_tuple(const TensorType& type) {
  nb::list shape;
  for (const Dim& dim : type.shape) shape.append(dim_object(dim));
  return nb::make_tuple(to_text(format_as(type.dtype)), shape);
}

DType dtype_from(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw InvalidArgument("Ingot has no dtype {}", name);
  return *dtype;
}

// These take a numpy array.
ArrayViews viewed(nb::handle array, const char* role, const char* name) {
  nb::dict one;
  one[name] = array;
  const nb::object as_is = nb::cpp_function([](nb::handle, nb::object value) { return value; });
  return {one, role, ArrayViews::Access::MayCopy, as_is};
}

Tensor tensor_from(nb::handle array) { return copy_of(viewed(array, "constant", "").views()[0]); }

Settings settings_from(const nb::dict& attributes) {
  using Plain =
      std::variant<int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>>;
  Settings settings;
  for (const auto [key, value] : attributes) {
    Setting& setting = settings.emplace_back(nb::cast<std::string>(key));
    if (Plain plain; array_dtype(value)) {
      setting.value = tensor_from(value);
    } else if (nb::try_cast(value, plain)) {
      std::visit([&](auto& item) { setting.value = std::move(item); }, plain);
    } else {
      throw InvalidArgument("attribute {:?}: expected numbers, text or an array, got {}",
                            setting.name, nb::repr(value).c_str());
    }
  }
  return settings;
}

nb::dict settings_dict(const Settings& settings) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, Tensor>) {
      return to_array(view_of("", value));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return to_text(value);
    } else {
      return nb::cast(value);
    }
  };
  nb::dict attributes;
  for (const auto& [name, value] : settings) attributes[to_text(name)] = std::visit(convert, value);
  return attributes;
}

// Copies a result to its corner of the output, and gives its sizes along the bounded axes.
void deliver(const TensorView& result, const TensorRef& output, const Ints& bounded_axes,
             std::span<int64_t>::iterator& sizes) {
  bool fits = result.dtype == output.dtype && result.dims.size() == output.dims.size();
  for (int64_t axis = 0; fits && axis < output.rank(); ++axis) {
    const bool is_bounded = std::ranges::contains(bounded_axes, axis);
    fits = is_bounded ? result.dims[axis] <= output.dims[axis]
                      : result.dims[axis] == output.dims[axis];
  }
  if (!fits) {
    throw RunError("output {} is {}{}, but the type rule gave {}{}{}", result.name, result.dtype,
                   to_string(result.dims), bounded_axes.empty() ? "" : "at most ", output.dtype,
                   to_string(output.dims));
  }
  for (const int64_t axis : bounded_axes) *sizes++ = result.dims[axis];

  // From the last bounded axis on, both are dense.
  const int64_t outer = bounded_axes.empty() ? 0 : bounded_axes.back();
  const int64_t element = size_of(output.dtype);
  const int64_t run = checked_product(result.dims.subspan(outer)) * element;
  const int64_t runs = run == 0 ? 0 : checked_product(result.dims.first(outer));
  for (int64_t i = 0; i < runs; ++i) {
    const int64_t offset = cpu::offset_of(i, result.dims.first(outer), output.strides);
    std::memcpy(output.data + (offset * element),
                static_cast<const std::byte*>(result.data) + (i * run), run);
  }
}

// The function gets copies, as it may keep or change them.
void compute_in_python(nb::handle function, const Settings& settings, const Signature& signature,
                       const CustomCall& call) {
  nb::list inputs;
  for (const TensorRef& x : call.in) inputs.append(to_array({"", x.dtype, x.dims, x.data}));
  const auto results =
      nb::cast<nb::list>(python::call(function, nb::make_tuple(inputs, settings_dict(settings))));
  if (results.size() != call.out.size()) {
    throw RunError("the function gave {} outputs, but its type rule {}", results.size(),
                   call.out.size());
  }
  auto sizes = call.sizes.begin();
  for (size_t i = 0; i < call.out.size(); ++i) {
    const ArrayViews result = viewed(results[i], "output", std::to_string(i).c_str());
    deliver(result.views()[0], call.out[i], signature.outputs[i].bounded_axes, sizes);
  }
}

Signature infer_in_python(nb::handle rule, const Types& types, const Settings& settings) {
  nb::list inputs;
  for (const TensorType& type : types) inputs.append(type_tuple(type));
  using Outputs = std::vector<std::tuple<std::string, Shape, Ints>>;
  Signature signature;
  const nb::object outputs = call(rule, nb::make_tuple(inputs, settings_dict(settings)));
  for (auto& [dtype, shape, axes] : nb::cast<Outputs>(outputs)) {
    signature.outputs.push_back({{dtype_from(dtype), std::move(shape)}, std::move(axes)});
  }
  return signature;
}

void add_operator(CompileOptions& options, const std::string& name, int64_t version,
                  nb::handle rule, nb::handle function) {
  const auto infer = [rule = share(rule)](const Types& types, const Settings& settings) {
    return call_python(Failure::InvalidModel,
                       [&] { return infer_in_python(held(rule), types, settings); });
  };
  const auto instantiate = [function = share(function)](const Settings& settings,
                                                        const Signature& signature) {
    return [=](const CustomCall& call) {
      call_python(Failure::Run,
                  [&] { compute_in_python(held(function), settings, signature, call); });
    };
  };
  options.import.plugins.push_back(
      std::make_shared<Plugin>(Plugin{{{name, version, false, infer, instantiate}}}));
}

void bind_dim(nb::module_& module) {
  nb::class_<Dim> dim(module, "Dim");
  dim.def(nb::init_implicit<int64_t>())
      .def("__repr__", [](const Dim& self) { return to_text(format_as(self)); })
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", &Dim::hash);
  const auto add = [&](const char* name, const char* reflected,
                       Dim (*apply)(const Dim&, const Dim&)) {
    dim.def(
        name, [apply](const Dim& a, const Dim& b) { return dim_object(apply(a, b)); },
        nb::is_operator());
    dim.def(
        reflected, [apply](const Dim& a, const Dim& b) { return dim_object(apply(b, a)); },
        nb::is_operator());
  };
  add("__add__", "__radd__", [](const Dim& a, const Dim& b) { return a + b; });
  add("__sub__", "__rsub__", [](const Dim& a, const Dim& b) { return a - b; });
  add("__mul__", "__rmul__", [](const Dim& a, const Dim& b) { return a * b; });
  add("__floordiv__", "__rfloordiv__", floor_div);
}

void bind_graph(nb::module_& module) {
  using Inputs = std::vector<std::optional<uint32_t>>;
  nb::class_<GraphBuilder>(module, "Graph")
      .def(nb::init<CompileOptions>())
      .def("dim", [](GraphBuilder& self, const std::string& name, int64_t least,
                     int64_t most) { return dim_object(self.dim(name, {least, most})); })
      .def(
          "input",
          [](GraphBuilder& self, const std::string& name, const std::string& dtype,
             const Shape& shape) { return index_of(self.input(name, {dtype_from(dtype), shape})); })
      .def("output", [](GraphBuilder& self, const std::string& name,
                        uint32_t value) { self.output(name, ValueId{value}); })
      .def("constant",
           [](GraphBuilder& self, nb::handle array) {
             return index_of(self.editor().constant(tensor_from(array)));
           })
      .def("sizes",
           [](GraphBuilder& self, const Shape& elements, const Ints& extents) {
             return index_of(self.editor().sizes(elements, extents));
           })
      .def("type", [](GraphBuilder& self,
                      uint32_t value) { return type_tuple(self.editor().type(ValueId{value})); })
      .def("add", [](GraphBuilder& self, const std::string& op, const std::string& name,
                     const Inputs& inputs, const nb::dict& attributes, int64_t outputs) {
        NodeRequest request{op, name, {}, settings_from(attributes), outputs};
        for (const std::optional<uint32_t>& input : inputs) {
          request.inputs.push_back(input ? std::optional(ValueId{*input}) : std::nullopt);
        }
        nb::list results;
        for (const ValueId value : self.editor().add(request)) results.append(index_of(value));
        return results;
      });
}

}  // namespace

void bind_extension(nb::module_& module) {
  nb::register_exception_translator(translate_failure);
  bind_dim(module);
  bind_graph(module);
  module.def("add_operator", add_operator);
  module.def("rewrites", list_rewrites);
  module.def("digest", [](nb::handle array) {
    return digest_of(checked_bytes("array", viewed(array, "array", "").views()[0]));
  });
}

}  // namespace ingot::python
