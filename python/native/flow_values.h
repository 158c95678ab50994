// Python's objects and errors as the items and errors of a flow, whose threads lack the GIL.
#pragma once

#include "arrays.h"
#include "gil.h"
#include "ingot/flow.hpp"

namespace ingot::python {

// Keeps an object alive. Dropping it takes no GIL and runs no Python, so it is safe under a flow's
// lock: the object goes at the next `release_dropped`.
using Held = std::shared_ptr<PyObject>;
Held hold(nb::handle object);
void release_dropped();
// From now on, threads of flows keep out of the interpreter.
void prepare_for_exit();

// Holds the GIL on a thread that Python did not start.
class StageGil {
 public:
  StageGil();
  StageGil(const StageGil&) = delete;
  ~StageGil() { PyEval_SaveThread(); }
};

// A base of the errors that carry an exception of Python's. Unlike nanobind's, they may end their
// lives under a flow's lock.
struct Raised {
  Held object;
};

struct PythonError : std::runtime_error, Raised {
  PythonError(const std::string& text, Held raised)
      : runtime_error(text), Raised{std::move(raised)} {}
};

// Takes over the error that Python has set, as a PythonError or a WorkerLost.
std::exception_ptr take_python_error();

// These throw what `take_python_error` gives. `next_of` is null after the last item.
nb::object call(nb::handle function, const nb::tuple& arguments);
nb::object next_of(nb::handle iterator);

struct Joined {
  flow::Values items;
};

// An item that a model will read needs `prepare`, which makes a dict of arrays of it.
flow::Value to_value(nb::handle object, const Held& prepare);
nb::object to_object(const flow::Value& value);
const flow::Tensors& tensors_of(const flow::Value& value);

// From a dict of arrays, which the tensors keep alive.
flow::Tensors to_tensors(nb::handle arrays);

}  // namespace ingot::python
