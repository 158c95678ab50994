#pragma once

#include <unistd.h>

#include "flow/channel.h"

namespace ingot::flow {

// A child that runs `serve_parent`. It leads a session, so that a terminal's Ctrl-C is for
// the parent to act on, and so that all that the worker starts ends with it.
class WorkerProcess {
 public:
  explicit WorkerProcess(const std::vector<std::string>& command);
  // Gives it a moment to exit by itself.
  ~WorkerProcess();

  // After a WorkerLost, every later call throws one too.
  Tensors call(RequestId request, Tensors tensors);
  // From any thread.
  void kill() const;

 private:
  struct Child {
    pid_t pid;
    Descriptor socket;
  };
  static Child spawn(const std::vector<std::string>& command);
  explicit WorkerProcess(Child child) : pid_(child.pid), channel_(std::move(child.socket), pid_) {}

  std::string cause_of_death() const;

  pid_t pid_;               // only the destructor reaps it, so the number is never another's
  pid_t owner_ = getpid();  // a forked copy leaves the worker alone
  Channel channel_;
};

}  // namespace ingot::flow
