#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/commands.h"
#include "serve/server.h"

namespace ingot::cli {
namespace {

sem_t stop_asked;

// A second signal of the same kind ends the process at once.
void catch_stop_signals() {
  sem_init(&stop_asked, 0, 0);
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { sem_post(&stop_asked); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

}  // namespace

void run_server(const Request& request) {
  constexpr unsigned kMostDrainSeconds = 30;
  const auto& [host, port, options] = request.serving;
  const std::string name = std::filesystem::path(request.model).stem();
  Request each = request;  // replica
  if (each.threads == 0) each.threads = std::max(resolve_threads(0) / options.replicas, 1);
  serve::Service service(name, open(each).model, options);
  if (options.batch > 1 && !service.can_batch()) {
    fmt::println(stderr,
                 "ingot: requests run one by one, as the model has no batch of independent items");
  }

  catch_stop_signals();
  const serve::Server server(service, host, port);
  const bool is_ipv6 = host.contains(':');
  fmt::println("serving {:?} at http://{}:{}", name, is_ipv6 ? "[" + host + "]" : host,
               server.port());
  std::fflush(stdout);
  while (sem_wait(&stop_asked) != 0) continue;
  alarm(kMostDrainSeconds);
}

}  // namespace ingot::cli
