#include "flow/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "flow/errors.h"

namespace ingot::flow {
namespace {

constexpr int kParentSocket = 3;  // in the worker
constexpr std::chrono::seconds kTimeToExit(2);

class ProcessRunner final : public Runner {
 public:
  ProcessRunner(std::vector<std::string> command, int replicas)
      : command_(std::move(command)), workers_(replicas) {
    for (auto& worker : workers_) worker = std::make_unique<WorkerProcess>(command_);
  }

  void run(int replica, std::span<Call> calls, const Emit<Value>& /*emit*/) override {
    Call& call = calls[0];
    try {
      call.output = workers_[replica]->call(call.request, std::any_cast<Tensors>(call.input));
    } catch (const WorkerLost&) {
      const std::lock_guard lock(mutex_);
      if (!is_interrupted_) workers_[replica] = std::make_unique<WorkerProcess>(command_);
      throw;
    }
  }

  void interrupt() override {
    const std::lock_guard lock(mutex_);
    is_interrupted_ = true;
    for (const auto& worker : workers_) worker->kill();
  }

 private:
  std::vector<std::string> command_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<WorkerProcess>> workers_;
  bool is_interrupted_ = false;
};

}  // namespace

WorkerProcess::Child WorkerProcess::spawn(const std::vector<std::string>& command) {
  if (command.empty()) throw misuse("a worker needs a command");
  std::array<int, 2> ends{};
  require_success(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0,
                  "make a socket");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), kParentSocket);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  const std::string action = fmt::format("start {:?}", command[0]);
  errno = error;
  require_success(error == 0, action);
  return {pid, std::move(ours)};
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& command)
    : WorkerProcess(spawn(command)) {}

WorkerProcess::~WorkerProcess() {
  if (getpid() != owner_) return;
  channel_.hang_up();
  channel_.await_exit(kTimeToExit);
  kill();
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void WorkerProcess::kill() const { ::kill(-pid_, SIGKILL); }

std::string WorkerProcess::cause_of_death() const {
  channel_.await_exit(kTimeToExit);
  kill();
  siginfo_t info{};
  TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &info, WEXITED | WNOWAIT));
  const char* how = info.si_code == CLD_EXITED ? "exited with status" : "was killed by signal";
  return fmt::format("its worker process {} {}", how, info.si_status);
}

Tensors WorkerProcess::call(RequestId request, Tensors tensors) {
  if (!channel_.send({request, std::move(tensors)})) throw WorkerLost(cause_of_death(), true);
  std::optional<Message> reply;
  try {
    reply = channel_.receive();
    if (reply && reply->request != request) throw misuse("it answered another request");
  } catch (const Error& error) {
    kill();
    throw WorkerLost(fmt::format("its worker process was ended: {}", error.what()), false);
  }
  if (!reply) throw WorkerLost(cause_of_death(), false);
  if (reply->failure) throw Error(INGOT_RUN_ERROR, *reply->failure);
  return std::move(reply->tensors);
}

Stage process(std::vector<std::string> command) {
  return {.start = [command = std::move(command)](const StageOptions& options, const EdgeType&) {
    if (options.keyed) throw misuse("a stage that runs a command cannot be keyed");
    return std::make_unique<ProcessRunner>(command, options.replicas);
  }};
}

void serve_parent(const std::function<Tensors(Tensors)>& function) {
  ucred parent{};
  socklen_t size = sizeof parent;
  require_success(getsockopt(kParentSocket, SOL_SOCKET, SO_PEERCRED, &parent, &size) == 0 &&
                      fcntl(kParentSocket, F_SETFD, FD_CLOEXEC) == 0,
                  "reach the flow that should have started this process");
  const auto channel = std::make_shared<Channel>(Descriptor(kParentSocket), parent.pid);
  // The function may be busy for long, or for ever, when the parent dies.
  std::thread([channel] {
    channel->await_loss();
    kill(0, SIGKILL);
  }).detach();

  while (std::optional<Message> call = channel->receive()) {
    try {
      channel->send({call->request, function(std::move(call->tensors))});
    } catch (const std::exception& error) {
      channel->send({.request = call->request, .failure = error.what()});
    }
  }
}

}  // namespace ingot::flow
