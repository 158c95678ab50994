#include "flow_values.h"

#include <mutex>

#include "flow/tensors.h"

namespace ingot::python {
namespace {

struct Object {
  Held object;
  flow::Tensors tensors;
  std::exception_ptr problem;  // with making them, which is for the model's stage to report
};

struct Dropped {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  bool is_scheduled = false;
  std::atomic<bool> is_exiting = false;
};

// Never destroyed, as threads may outlive static destructors.
Dropped& dropped() {
  static auto* const instance = new Dropped;
  return *instance;
}

void drop(PyObject* object) {
  const auto release = [](void*) {
    {
      const std::lock_guard lock(dropped().mutex);
      dropped().is_scheduled = false;
    }
    release_dropped();
    return 0;
  };
  Dropped& all = dropped();
  const std::lock_guard lock(all.mutex);
  if (all.is_exiting) return;
  all.objects.push_back(object);
  // For when no flow takes the GIL again.
  if (!all.is_scheduled) all.is_scheduled = Py_AddPendingCall(release, nullptr) == 0;
}

// One for the life of the thread, which is quicker and keeps what is in a `threading.local`.
class ThreadState {
 public:
  ThreadState() {
    while (dropped().is_exiting) pause();
    unless_exiting(PyGILState_Ensure);
    state_ = PyEval_SaveThread();
  }
  ThreadState(const ThreadState&) = delete;
  ~ThreadState() {
    if (dropped().is_exiting) return;
    enter();
    unless_exiting([] { PyGILState_Release(PyGILState_UNLOCKED); });
  }

  void enter() const {
    unless_exiting([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

nb::object checked(PyObject* result) {
  if (PyErr_Occurred() != nullptr) std::rethrow_exception(take_python_error());
  return nb::steal(result);
}

nb::list list_of(const flow::Values& values) {
  nb::list list;
  for (const flow::Value& value : values) list.append(to_object(value));
  return list;
}

}  // namespace

Held hold(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

void release_dropped() {
  std::vector<PyObject*> objects;
  {
    const std::lock_guard lock(dropped().mutex);
    objects.swap(dropped().objects);
  }
  for (PyObject* object : objects) unless_exiting([&] { Py_DECREF(object); });
}

void prepare_for_exit() {
  release_dropped();
  const std::lock_guard lock(dropped().mutex);
  dropped().is_exiting = true;
}

StageGil::StageGil() {
  thread_local const ThreadState state;
  state.enter();
  release_dropped();
}

std::exception_ptr take_python_error() {
  PyObject* type = nullptr;
  PyObject* raised = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &raised, &traceback);
  PyErr_NormalizeException(&type, &raised, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(raised, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  const nb::object error = nb::steal(raised);

  const nb::object errors = nb::module_::import_("ingot._errors");
  const auto text = nb::borrow<nb::str>(errors.attr("describe")(error));
  if (nb::isinstance(error, errors.attr("WorkerLost"))) {
    return make_exception_ptr(
        flow::WorkerLost(text.c_str(), nb::cast<bool>(error.attr("was_idle"))));
  }
  return make_exception_ptr(PythonError(text.c_str(), hold(error)));
}

nb::object call(nb::handle function, const nb::tuple& arguments) {
  return checked(
      unless_exiting([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

nb::object next_of(nb::handle iterator) {
  return checked(unless_exiting([&] { return PyIter_Next(iterator.ptr()); }));
}

flow::Tensors to_tensors(nb::handle arrays) {
  static const nb::handle convert =
      nb::object(nb::module_::import_("ingot._arrays").attr("convert")).release();
  const ArrayViews views(arrays, "array", ArrayViews::Access::MayCopy, convert);
  flow::Tensors tensors;
  for (const TensorView& view : views.views()) {
    tensors.push_back({std::string(view.name),
                       static_cast<ingot_dtype>(view.dtype),
                       {view.dims.begin(), view.dims.end()},
                       {hold(views.array(tensors.size())), view.data}});
  }
  return tensors;
}

flow::Value to_value(nb::handle object, const Held& prepare) {
  Object value{hold(object)};
  if (prepare.get() == Py_None) return value;
  try {
    value.tensors = to_tensors(call(prepare.get(), nb::make_tuple(object)));
  } catch (nb::python_error& error) {
    error.restore();
    value.problem = take_python_error();
  } catch (const std::exception&) {
    value.problem = std::current_exception();
  }
  return value;
}

nb::object to_object(const flow::Value& value) {
  if (const auto* object = std::any_cast<Object>(&value)) return nb::borrow(object->object.get());
  if (const auto* values = std::any_cast<flow::Values>(&value)) return list_of(*values);
  if (const auto* joined = std::any_cast<Joined>(&value)) return nb::tuple(list_of(joined->items));
  nb::dict dict;
  if (const auto* record = std::any_cast<flow::Record>(&value)) {
    for (const auto& [name, item] : *record) dict[to_text(name)] = to_object(item);
    return dict;
  }
  for (const flow::Tensor& tensor : std::any_cast<const flow::Tensors&>(value)) {
    const TensorView view{"", flow::dtype_from(tensor.dtype), tensor.dims, tensor.data.get()};
    dict[to_text(tensor.name)] = shared_array(view, tensor.data);
  }
  return dict;
}

const flow::Tensors& tensors_of(const flow::Value& value) {
  const auto* object = std::any_cast<Object>(&value);
  if (object == nullptr) return std::any_cast<const flow::Tensors&>(value);
  if (object->problem) std::rethrow_exception(object->problem);
  return object->tensors;
}

}  // namespace ingot::python
