#include "serve/metrics.h"

#include <fmt/format.h>

namespace ingot::serve {
namespace {

std::string label_value(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '\\' || letter == '"' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result;
}

}  // namespace

void Metrics::count(int status, double seconds) {
  const std::lock_guard lock(mutex_);
  ++by_status_[status];
  if (status != 200) return;
  seconds_ += seconds;
  for (size_t i = 0; i < kBounds.size(); ++i) at_most_[i] += seconds <= kBounds[i] ? 1 : 0;
}

std::string Metrics::text(std::string_view model, int64_t in_flight,
                          const flow::StageStats& stage) const {
  std::string text;
  std::string_view family;
  const auto begin = [&](std::string_view name, std::string_view type, std::string_view help) {
    family = name;
    text += fmt::format("# HELP ingot_{0} {1}\n# TYPE ingot_{0} {2}\n", name, help, type);
  };
  const auto sample = [&](auto value, std::string_view suffix = "", const std::string& label = "") {
    text += fmt::format("ingot_{}{}{{model=\"{}\"{}}} {}\n", family, suffix, label_value(model),
                        label, value);
  };

  const std::lock_guard lock(mutex_);
  begin("requests_total", "counter", "Inference requests that were answered.");
  for (const auto& [status, count] : by_status_)
    sample(count, "", fmt::format(",code=\"{}\"", status));
  begin("request_duration_seconds", "histogram", "From the headers to the answer, for successes.");
  for (size_t i = 0; i < kBounds.size(); ++i) {
    sample(at_most_[i], "_bucket", fmt::format(",le=\"{}\"", kBounds[i]));
  }
  sample(by_status_.at(200), "_bucket", ",le=\"+Inf\"");
  sample(seconds_, "_sum");
  sample(by_status_.at(200), "_count");
  begin("requests_in_flight", "gauge", "Requests that are being read, wait or run.");
  sample(in_flight);
  begin("queue_depth", "gauge", "Requests that wait for the model.");
  sample(stage.queued);
  begin("batches_total", "counter", "Calls of the model.");
  sample(stage.batches);
  begin("batch_items_total", "counter", "Requests in those calls.");
  sample(stage.items);
  begin("busy_seconds_total", "counter", "The time in those calls.");
  sample(stage.busy_seconds);
  return text;
}

}  // namespace ingot::serve
