// What ingot.flow is a thin layer over.
#include "flow.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "flow/errors.h"
#include "flow/model_stage.h"
#include "flow/process.h"
#include "flow_values.h"

namespace ingot::python {
namespace {

using flow::Call;
using flow::StageOptions;
using flow::Value;
using flow::Values;
using Node = flow::Graph::Node;
using Seconds = std::chrono::duration<double>;
using std::chrono::nanoseconds;

// A stage that is `run(replica, request, key, item or batch)` and `forget(replica, key)`.
class PythonRunner final : public flow::Runner {
 public:
  PythonRunner(nb::handle pool, nb::handle prepare, bool emits, bool takes_batch)
      : run_(hold(nb::getattr(pool, "run"))),
        forget_(hold(nb::getattr(pool, "forget"))),
        prepare_(hold(prepare)),
        emits_(emits),
        takes_batch_(takes_batch) {}

  void run(int replica, std::span<Call> calls, const flow::Emit<Value>& emit) override {
    const StageGil gil;
    try {
      run_with_gil(replica, calls, emit);
    } catch (nb::python_error& error) {
      error.restore();
      std::rethrow_exception(take_python_error());
    }
  }

  void forget(int replica, const std::string& key) override {
    const StageGil gil;
    call(forget_.get(), nb::make_tuple(replica, key));
  }

 private:
  void run_with_gil(int replica, std::span<Call> calls, const flow::Emit<Value>& emit) const {
    nb::list items;
    for (const Call& each : calls) items.append(to_object(each.input));
    const nb::object given = takes_batch_ ? nb::object(items) : nb::object(items[0]);
    const nb::object result =
        call(run_.get(), nb::make_tuple(replica, calls[0].request, to_text(calls[0].key), given));
    if (takes_batch_) {
      flow::Graph::require_count(nb::len(result), calls.size());
      for (size_t i = 0; i < calls.size(); ++i) calls[i].output = to_value(result[i], prepare_);
    } else if (emits_) {
      while (const nb::object item = next_of(result)) {
        Value value = to_value(item, prepare_);
        release_dropped();
        const WithoutGil release;
        if (!emit(std::move(value))) break;
      }
    } else {
      calls[0].output = to_value(result, prepare_);
    }
  }

  Held run_;
  Held forget_;
  Held prepare_;
  bool emits_;
  bool takes_batch_;
};

struct NativeGraph {
  size_t gathered(size_t node) {
    return graph.nodes().at(node).is_many ? graph.gather(flow::Edge<Value>{node}).node : node;
  }

  flow::Graph graph;
  std::map<std::string, Held> prepares;  // by input
};

size_t add_input(NativeGraph& self, const std::string& name, nb::handle prepare,
                 const std::optional<std::string>& dtype, const std::optional<Ints>& dims) {
  flow::EdgeType type;
  if (dtype) {
    const std::optional<DType> known = dtype_named(*dtype);
    if (!known) throw InvalidArgument("input {:?}: Ingot has no dtype {}", name, *dtype);
    type = {{name, static_cast<ingot_dtype>(*known), dims}};
  }
  self.prepares[name] = hold(prepare);
  return self.graph.input<Value>(name, type).node;
}

// By name for an inner flow, and otherwise as a tuple.
size_t add_join(NativeGraph& self, std::vector<size_t> from,
                const std::vector<std::string>& names) {
  for (size_t& node : from) node = self.gathered(node);
  return self.graph.add_join(std::move(from), [names](std::span<Values> inputs) -> Value {
    Joined joined;
    for (Values& items : inputs) joined.items.push_back(std::move(items[0]));
    if (names.empty()) return joined;
    flow::Record record;
    for (size_t i = 0; i < names.size(); ++i) record[names[i]] = std::move(joined.items.at(i));
    return record;
  });
}

void bind_graph(nb::module_& module) {
  nb::class_<StageOptions>(module, "StageOptions")
      .def("__init__", [](StageOptions* self, int replicas, int64_t queue, bool drop_oldest,
                          int64_t batch, int64_t wait, bool keyed, int retries) {
        new (self)
            StageOptions{replicas, queue, drop_oldest, batch, nanoseconds(wait), keyed, retries};
      });
  nb::class_<flow::Stage>(module, "Stage")
      .def("__init__",
           [](flow::Stage* self, bool emits, int64_t max_batch) {
             new (self) flow::Stage{.emits = emits, .max_batch = max_batch};
           })
      .def_static("of_model",
                  [](nb::handle model, bool has_plain_tensors) {
                    const flow::Stage stage = flow::model_stage(model_of(model), tensors_of);
                    return has_plain_tensors ? stage : flow::Stage{.has_state = stage.has_state};
                  })
      .def(
          "run_in",
          [](flow::Stage& self, nb::handle pool, nb::handle prepare, bool takes_batch) {
            self.start = [runner = PythonRunner(pool, prepare, self.emits, takes_batch)](
                             auto&, auto&) { return std::make_unique<PythonRunner>(runner); };
          },
          nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<NativeGraph>(module, "FlowGraph")
      .def(nb::init())
      .def("input", add_input, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("join", add_join)
      .def("gather", &NativeGraph::gathered)
      .def("output", [](NativeGraph& self, const std::string& name,
                        size_t node) { self.graph.output(name, flow::Edge<Value>{node}); })
      .def("add",
           [](NativeGraph& self, const std::string& name, const flow::Stage& stage, size_t from,
              const StageOptions& options) {
             return self.graph.add_stage(name, stage, from, options);
           })
      .def("add_flow", [](NativeGraph& self, const std::string& name, const NativeGraph& inner,
                          size_t from, const StageOptions& options) {
        return self.graph.add_inner(name, inner.graph, from, options);
      });
}

// Calls `attempt(timeout)` until it succeeds or the time is up, and heeds Ctrl-C in between.
template <class Attempt>
bool patiently(std::optional<double> timeout, const Attempt& attempt) {
  constexpr Seconds kSlice(0.05);
  release_dropped();
  if (attempt(nanoseconds(0))) return true;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const Seconds left =
        Seconds(timeout.value_or(INFINITY)) - (std::chrono::steady_clock::now() - start);
    if (!(left.count() > 0)) return false;
    {
      const WithoutGil release;
      if (attempt(std::chrono::ceil<nanoseconds>(std::min(left, kSlice)))) return true;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

nb::object python_cause(const std::exception_ptr& cause) try {
  if (cause) std::rethrow_exception(cause);
  return nb::none();
} catch (const Raised& raised) {
  return nb::borrow(raised.object.get());
} catch (const std::exception&) {
  return nb::none();
}

nb::object result_tuple(const flow::Result& result) {
  if (!result.error) return nb::make_tuple(result.id, to_object(result.value), nb::none());
  const flow::Error& error = *result.error;
  return nb::make_tuple(result.id, nb::none(),
                        nb::make_tuple(to_text(error.what()), to_text(error.stage),
                                       python_cause(error.cause), error.was_dropped));
}

using Future = std::shared_future<flow::Result>;

class NativeFlow {
 public:
  NativeFlow(const NativeGraph& described, int64_t capacity, bool ordered)
      : prepares_(described.prepares),
        flow_(std::make_unique<flow::Flow>(described.graph, flow::FlowOptions{capacity, ordered})) {
  }
  // A stage may be in the middle of a long call, or be the one that dropped the flow.
  ~NativeFlow() {
    std::thread([flow = std::move(flow_)] {}).detach();
  }

  flow::Flow* operator->() const { return flow_.get(); }

  template <auto kMethod>
  auto admit(nb::handle input, const std::string& key, std::optional<double> timeout) const {
    Value value = value_of(input);
    decltype(std::invoke(kMethod, *flow_, std::move(value), flow::FeedOptions())) admitted;
    patiently(timeout, [&](nanoseconds slice) {
      admitted = std::invoke(kMethod, *flow_, std::move(value), flow::FeedOptions{slice, key});
      return admitted.has_value();
    });
    return admitted;
  }

  nb::object fetch(std::optional<double> timeout) const {
    std::optional<flow::Result> result;
    patiently(timeout, [&](nanoseconds slice) {
      return (result = flow_->fetch(slice)).has_value() || flow_->is_finished();
    });
    return result ? result_tuple(*result) : nb::none();
  }

 private:
  Value value_of(nb::handle input) const {
    if (prepares_.size() == 1 || !nb::isinstance<nb::dict>(input)) {
      return to_value(input, prepares_.begin()->second);
    }
    flow::Record record;
    for (const auto [key, item] : nb::steal<nb::dict>(PyDict_Copy(input.ptr()))) {
      const std::string name = nb::str(key).c_str();
      const auto prepare = prepares_.find(name);
      record[name] = prepare == prepares_.end() ? Value() : to_value(item, prepare->second);
    }
    return record;
  }

  std::map<std::string, Held> prepares_;
  std::unique_ptr<flow::Flow> flow_;
};

nb::list stats_list(const NativeFlow& self) {
  nb::list list;
  for (const flow::StageStats& s : self->stats()) {
    list.append(nb::make_tuple(to_text(s.name), s.items, s.batches, s.failed, s.dropped, s.restarts,
                               s.queued, s.most_queued, s.throughput, s.busy_seconds,
                               s.latency_mean, s.latency_p50, s.latency_p99));
  }
  return list;
}

void bind_flow(nb::module_& module) {
  nb::class_<Future>(module, "Future")
      .def(
          "result",
          [](const Future& self, std::optional<double> timeout) {
            const auto is_ready = [&](nanoseconds slice) {
              return self.wait_for(slice) == std::future_status::ready;
            };
            return patiently(timeout, is_ready) ? result_tuple(self.get()) : nb::none();
          },
          nb::arg().none());
  nb::class_<NativeFlow>(module, "Flow")
      .def(nb::init<const NativeGraph&, int64_t, bool>())
      .def("feed", &NativeFlow::admit<&flow::Flow::feed>, nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def(
          "submit",
          [](const NativeFlow& self, nb::handle input, const std::string& key,
             std::optional<double> timeout) {
            auto future = self.admit<&flow::Flow::submit>(input, key, timeout);
            return future ? std::optional(future->share()) : std::nullopt;
          },
          nb::arg().none(), nb::arg(), nb::arg().none())
      .def("fetch", &NativeFlow::fetch, nb::arg().none())
      .def(
          "drain",
          [](const NativeFlow& self, std::optional<double> timeout) {
            return patiently(timeout, [&](nanoseconds slice) { return self->drain(slice); });
          },
          nb::arg().none())
      .def("is_finished", [](const NativeFlow& self) { return self->is_finished(); })
      .def("end_stream",
           [](const NativeFlow& self, const std::string& key) { self->end_stream(key); })
      .def("close", [](const NativeFlow& self) { self->close(); })
      .def("stop", [](const NativeFlow& self) { self->stop(); })
      .def("stats", stats_list);
}

struct NativeProcess {
  explicit NativeProcess(const std::vector<std::string>& command) : process(command) {}
  ~NativeProcess() {
    const WithoutGil release;
    process.reset();
  }

  std::optional<flow::WorkerProcess> process;
};

nb::object call_process(NativeProcess& self, flow::RequestId request, nb::handle arrays) try {
  flow::Tensors tensors = to_tensors(arrays);
  {
    const WithoutGil release;
    tensors = self.process->call(request, std::move(tensors));
  }
  return to_object(std::move(tensors));
} catch (const flow::WorkerLost& lost) {
  const nb::object kind = nb::module_::import_("ingot._errors").attr("WorkerLost");
  PyErr_SetObject(kind.ptr(), kind(lost.what(), lost.was_idle).ptr());
  throw nb::python_error();
}

void serve_parent(nb::handle answer) {
  const WithoutGil release;
  flow::serve_parent([&](flow::Tensors tensors) {
    const WithGil gil;
    release_dropped();
    return to_tensors(answer(to_object(std::move(tensors))));
  });
}

// A model's stage outside a flow, as a worker runs it.
struct NativeModelRunner {
  explicit NativeModelRunner(nb::handle model)
      : runner(flow::model_stage(model_of(model)).start({}, {})) {}

  nb::object run(const nb::list& items) const {
    std::vector<Call> calls;
    for (const nb::handle item : items) calls.push_back({.input = to_tensors(item)});
    {
      const WithoutGil release;
      runner->run(0, calls, {});
    }
    Values outputs;
    for (Call& each : calls) outputs.push_back(std::move(each.output));
    return to_object(std::move(outputs));
  }

  std::unique_ptr<flow::Runner> runner;
};

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const flow::Error& error) {
  throw Error(static_cast<Failure>(error.status - 1), error.what());
}

}  // namespace

void bind_flows(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  bind_graph(module);
  bind_flow(module);
  nb::class_<NativeProcess>(module, "WorkerProcess")
      .def(nb::init<const std::vector<std::string>&>())
      .def("call", call_process)
      .def("kill", [](const NativeProcess& self) { self.process->kill(); });
  nb::class_<NativeModelRunner>(module, "ModelRunner")
      .def(nb::init<nb::handle>())
      .def("run", &NativeModelRunner::run);
  module.def("serve_parent", serve_parent);
  module.def("is_tensor", [](nb::handle array) { return array_dtype(array).has_value(); });
  module.def("prepare_for_exit", prepare_for_exit);
}

}  // namespace ingot::python
