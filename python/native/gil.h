#pragma once

#include <Python.h>
#include <unistd.h>

namespace ingot::python {

// For a call of Python's C interface that may take the GIL. When Python exits, it ends other
// threads there by unwinding them, which C++ frames would not survive. So the thread halts instead.
template <class Body>
auto unless_exiting(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    for (;;) pause();
  }
}

// On any thread, whether it has the GIL or not.
class WithGil {
 public:
  WithGil() {
    while (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) pause();
    state_ = unless_exiting(PyGILState_Ensure);
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() {
    unless_exiting([&] { PyGILState_Release(state_); });
  }

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    unless_exiting([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace ingot::python
