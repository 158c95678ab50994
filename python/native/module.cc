// ingot._native: what the Python package is a thin layer over. Reports cross as plain tuples.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <ctime>
#include <mutex>

#include "arrays.h"
#include "cpu/backend.h"
#include "engine/engine.h"
#include "engine/graph_builder.h"
#include "extension.h"
#include "flow.h"
#include "gil.h"
#include "runtime/control.h"
#include "runtime/machine.h"

namespace ingot::python {
namespace {

using Access = ArrayViews::Access;
using Range = std::pair<int64_t, int64_t>;

// Lets Ctrl-C end a Loop. Python handles signals on its main thread only, and taking the GIL may
// mean a wait, so this seldom looks.
void check_signals() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t tenths = (time.tv_sec * 10) + (time.tv_nsec / 100'000'000);
  thread_local int64_t latest = tenths;
  if (std::exchange(latest, tenths) == tenths || gettid() != getpid()) return;
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void set_python_error(const char* kind, std::string_view message) {
  PyErr_SetObject(nb::module_::import_("ingot._errors").attr(kind).ptr(), to_text(message).ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  constexpr std::array kKinds{"InvalidModel", "Unsupported",      "InvalidArgument", "InvalidFile",
                              "IoError",      "AssumptionFailed", "RunError"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(kKinds.at(static_cast<size_t>(error.failure())), error.what());
  } catch (const std::bad_alloc&) {
    set_python_error("RunError", "out of memory");
  } catch (const std::exception& error) {
    set_python_error("Error", error.what());
  }
}

std::string path_of(const nb::bytes& encoded) { return {encoded.c_str(), encoded.size()}; }

template <class Items, class Convert>
nb::list list_of(const Items& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::tuple port_tuple(const Port& port) {
  const auto dim = [](const DeclaredDim& declared) -> nb::object {
    if (declared.size >= 0) return nb::int_(declared.size);
    return declared.name.empty() ? nb::none() : nb::object(to_text(declared.name));
  };
  return nb::make_tuple(
      to_text(port.name), static_cast<int>(port.part), to_text(format_as(port.dtype)),
      to_text(port.declared_type),
      port.has_declared_shape ? nb::object(list_of(port.declared_shape, dim)) : nb::none(),
      port.binding == Port::Binding::Default);
}

nb::tuple size_tuple(const ByteSize& size) {
  return nb::make_tuple(size.nbytes, list_of(size.unbounded, to_text));
}

nb::tuple tensor_tuple(const TensorDesc& desc) {
  const auto dim = [](const DimDesc& item) {
    const Interval range = item.range;
    return nb::make_tuple(to_text(item.name), range.lo,
                          range.hi == kUnbounded ? std::nullopt : std::optional(range.hi));
  };
  return nb::make_tuple(port_tuple(desc.port),
                        desc.shape ? nb::object(list_of(*desc.shape, dim)) : nb::none(),
                        size_tuple(desc.size));
}

nb::tuple report_tuple(const MemoryReport& report) {
  const auto region = [](const Region& item) {
    return nb::make_tuple(to_text(item.name), item.is_movable, item.alignment,
                          size_tuple(item.size), to_text(format_as(item.device)));
  };
  nb::list tensors;
  for (const auto* list :
       {&report.inputs, &report.outputs, &report.unbound_weights, &report.states}) {
    tensors.append(list_of(*list, tensor_tuple));
  }
  return nb::make_tuple(tensors, list_of(report.regions(), region), report.lower_bound.nbytes,
                        report.without_reuse.nbytes, list_of(report.on_cpu, to_text));
}

nb::tuple metadata_tuple(const Metadata& data) {
  nb::dict properties;
  for (const auto& [key, value] : data.properties) properties[to_text(key)] = to_text(value);
  return nb::make_tuple(to_text(data.producer), to_text(data.graph_name),
                        to_text(data.graph_description), to_text(data.domain),
                        to_text(data.description), data.version, properties);
}

class NativeModel {
 public:
  explicit NativeModel(std::shared_ptr<Model> model) : model_(std::move(model)) {
    const Context context(*model_);
    for (const Context::Output& output : context.outputs()) {
      names_.push_back(to_text(output.tensor.name));
    }
  }

  Model& operator*() const { return *model_; }
  Model* operator->() const { return model_.get(); }
  const std::shared_ptr<Model>& shared() const { return model_; }

  nb::dict run(Context& context, nb::handle inputs, nb::handle out, nb::handle convert,
               nb::handle adopt) const {
    const ArrayViews given(inputs, "input", Access::MayCopy, convert);
    const ArrayViews targets =
        out.is_none() ? ArrayViews() : ArrayViews(out, "output", Access::Write, adopt);
    {
      const WithoutGil release;
      context.run(given.views(), targets.views());
    }
    nb::dict results;
    for (size_t i = 0; i < names_.size(); ++i) {
      const auto& [tensor, owner] = context.outputs()[i];
      results[names_[i]] = owner ? to_array(tensor, owner) : nb::none();
    }
    for (size_t i = 0; i < targets.views().size(); ++i) {
      const Context::Output& output = context.output_named(targets.views()[i].name);
      results[names_[&output - context.outputs().data()]] = targets.array(i);
    }
    return results;
  }

 private:
  std::shared_ptr<Model> model_;
  std::vector<nb::str> names_;
};

struct NativeContext {
  explicit NativeContext(const NativeModel& shared) : model(shared), context(*model) {}

  NativeModel model;
  Context context;
  nb::object workspace;
};

void bind_options(nb::module_& module) {
  using Dims = std::vector<std::variant<int64_t, std::string, Range>>;
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init())
      .def("set", [](CompileOptions& self, const std::string& key,
                     const std::string& value) { self.set(key, value); })
      .def("add_state",
           [](CompileOptions& self, const std::string& input, const std::string& output) {
             self.import.states.push_back({input, output});
           })
      .def("set_shape",
           [](CompileOptions& self, const std::string& name, const Dims& dims) {
             std::vector<DimOption>& shape = self.import.shapes[name];
             const auto add = [&]<class T>(const T& dim) {
               if constexpr (std::is_same_v<T, Range>) {
                 shape.emplace_back(Interval{dim.first, dim.second});
               } else {
                 shape.emplace_back(dim);
               }
             };
             for (const auto& dim : dims) std::visit(add, dim);
           })
      .def("set_values", [](CompileOptions& self, nb::handle values, nb::handle convert) {
        self.import.values = ArrayViews(values, "value", Access::MayCopy, convert).tensors();
      });
}

NativeModel open_model(const nb::bytes& source, bool is_path, const CompileOptions& options,
                       int64_t threads, bool compiles, bool use_cache) {
  const int count = resolve_threads(threads);
  const std::string path = is_path ? path_of(source) : "";
  const SharedBytes data{{static_cast<const std::byte*>(source.data()), source.size()},
                         share(source)};
  std::shared_ptr<Model> model;
  {
    const WithoutGil release;
    const Source opened = is_path ? Source::of_file(path) : Source{"", data};
    model = compiles ? compile_model(opened, options, count)
                     : load_model(opened, options, count, use_cache);
  }
  return NativeModel(std::move(model));
}

NativeModel compile_graph(const GraphBuilder& graph, int64_t threads) {
  Module built = graph.module();
  std::shared_ptr<Model> model;
  {
    const WithoutGil release;
    model = compile_model(std::move(built), graph.options(), resolve_threads(threads));
  }
  return NativeModel(std::move(model));
}

void bind_model(nb::module_& module) {
  module.def("compile_graph", compile_graph);
  module.def("open", open_model);
  nb::class_<NativeModel>(module, "Model")
      .def("threads", [](const NativeModel& self) { return self->threads(); })
      .def("tensors", [](const NativeModel& self) { return report_tuple(self->tensors()); })
      .def("memory", [](const NativeModel& self,
                        const InputShapes& shapes) { return report_tuple(self->memory(shapes)); })
      .def("ports",
           [](const NativeModel& self) {
             const Module& ports = self->module();
             return nb::make_tuple(list_of(ports.inputs, port_tuple),
                                   list_of(ports.outputs, port_tuple),
                                   list_of(ports.frozen_inputs, port_tuple));
           })
      .def("metadata",
           [](const NativeModel& self) { return metadata_tuple(self->module().metadata); })
      .def("graph",
           [](const NativeModel& self) {
             return to_text(to_string(self->executable()->module().graph));
           })
      .def("save",
           [](const NativeModel& self, const nb::bytes& path, const nb::bytes& side_file) {
             const std::string target = path_of(path);
             const SaveOptions options{.side_file = path_of(side_file)};
             const WithoutGil release;
             self->save(target, options);
           })
      .def("bind",
           [](const NativeModel& self, nb::handle weights, bool pack, nb::handle adopt) {
             const Access access = pack ? Access::MayCopy : Access::Read;
             const ArrayViews given(weights, "weight", access, adopt);
             const NamedTensors tensors = given.tensors();
             const WithoutGil release;
             self->bind(tensors, pack, given.device());
           })
      .def(
          "run",
          [](const NativeModel& self, nb::handle inputs, nb::handle out, nb::handle convert,
             nb::handle adopt) {
            return self.run(*self->lend_context(), inputs, out, convert, adopt);
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
}

void bind_context(nb::module_& module) {
  nb::class_<NativeContext>(module, "Context")
      .def(nb::init<const NativeModel&>())
      .def(
          "run",
          [](NativeContext& self, nb::handle inputs, nb::handle out, nb::handle convert,
             nb::handle adopt) {
            const std::lock_guard lock(self.context);
            return self.model.run(self.context, inputs, out, convert, adopt);
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg())
      .def(
          "set_workspace",
          [](NativeContext& self, nb::handle owner, uintptr_t address, size_t size, bool on_gpu) {
            const std::lock_guard lock(self.context);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): Python tells addresses as integers
            const std::span memory(reinterpret_cast<std::byte*>(address), size);
            self.context.set_workspace(owner.is_none() ? std::nullopt : std::optional(memory),
                                       on_gpu ? Device::Cuda : Device::Cpu);
            self.workspace = nb::borrow(owner);
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def(
          "set_stream",
          [](NativeContext& self, std::optional<uintptr_t> handle) {
            const std::lock_guard lock(self.context);
            self.context.set_stream(handle ? CallerStream(std::bit_cast<void*>(*handle))
                                           : std::nullopt);
          },
          nb::arg().none())
      .def("state",
           [](NativeContext& self, const std::string& name) {
             const std::lock_guard lock(self.context);
             return to_array(self.context.state(name));
           })
      .def("set_state",
           [](NativeContext& self, nb::handle values, nb::handle convert) {
             const ArrayViews given(values, "state", Access::MayCopy, convert);
             const std::lock_guard lock(self.context);
             self.context.set_state(given.views()[0]);
           })
      .def("reset_state",
           [](NativeContext& self) {
             const std::lock_guard lock(self.context);
             self.context.reset_state();
           })
      .def("growable_bytes", [](NativeContext& self) {
        const std::lock_guard lock(self.context);
        return self.context.growable_bytes();
      });
}

nb::list operator_list() {
  return list_of(onnx_operators(), [](const OperatorSupport& item) {
    constexpr std::array kLevels{"native", "function", "missing"};
    return nb::make_tuple(item.domain, item.name, kLevels.at(static_cast<size_t>(item.level)));
  });
}

}  // namespace

std::shared_ptr<Model> model_of(nb::handle native) {
  return nb::cast<NativeModel&>(native).shared();
}

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  import_numpy();
  set_interruption_check(check_signals);
  bind_options(module);
  bind_model(module);
  bind_context(module);
  bind_extension(module);
  bind_flows(module);
  module.attr("version") = INGOT_VERSION;
  module.def("onnx_operators", operator_list);
  module.def("read_dlpack", read_dlpack);
  module.def("require_gpu", [] { accelerator().require_device(); });
  module.def("instruction_set", cpu::instruction_set);
  module.def(
      "peak_gflops", [](int64_t threads) { return peak_gflops(resolve_threads(threads)); },
      nb::call_guard<WithoutGil>());
}

}  // namespace ingot::python
