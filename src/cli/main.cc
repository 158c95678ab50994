#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "cli/commands.h"

namespace ingot::cli {
namespace {

struct CompileOption {
  const char* key;
  const char* form;
  const char* help;
};

constexpr auto kCompileOptions = std::to_array<CompileOption>({
    {"dim", "NAME=LOW..HIGH", "The size or range of a named dim"},
    {"shape", "INPUT=DIM,...", "An input's shape: each dim is a size, a range or a name"},
    {"precision", "f32|fast", "Whether matrix products may trade accuracy for speed"},
    {"weights", "f32|int8|int4", "Quantise the weights of matrix products"},
    {"device", "cpu|cuda", "The device to run on"},
    {"opt", "all|none", "Whether to rewrite and fuse the graph"},
    {"disable", "REWRITE", "A rewrite to turn off, of those that `ingot rewrites` lists"},
    {"plugin", "FILE.so", "A library of custom operators and rewrites, also for a .ingot file"},
    {"image", "INPUT[:mean=R,G,B][:std=R,G,B][:scale=X][:swap]", "An input to take uint8 pixels"},
    {"overridable", "INPUT", "An input with an initializer that runs may feed"},
    {"unbound", "WEIGHT", "A weight, or a glob of them, to leave out for the caller to bind"},
    {"keep", "TENSOR", "A tensor inside the model, or a glob of them, to make an output"},
    {"state", "INPUT=OUTPUT", "An output that feeds an input on the next run"},
    {"max-workspace", "BYTES", "A limit such as 64MiB, met by running the batch in slices"},
});

CLI::App& add_command(CLI::App& app, const char* name, const char* help, Request& request,
                      void (*action)(const Request&)) {
  constexpr const char* kGroup = "Options for an ONNX model";
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&request, action] { action(request); });
  command.add_option("model", request.model, "A .onnx or .ingot file")->required();
  command.add_option("--threads", request.threads, "By default, one for each core");
  const auto add_repeatable = [&](const CompileOption& option,
                                  const std::function<void(std::string)>& take) {
    command.add_option(std::string("--") + option.key, option.help)
        ->type_name(option.form)
        ->group(kGroup)
        ->take_all()
        ->each(take);
  };
  for (const CompileOption& option : kCompileOptions) {
    add_repeatable(option, [&request, &option](const std::string& value) {
      request.options.emplace_back(option.key, value);
    });
  }
  add_repeatable({"value", "INPUT=FILE.npy", "The one value of an input to compile for"},
                 [&request](const std::string& value) { request.values.push_back(value); });
  command
      .add_flag_callback(
          "--independent-dims",
          [&request] { request.options.emplace_back("independent-dims", ""); },
          "Do not assume that dims with one name have one size")
      ->group(kGroup);
  return command;
}

void add_serve(CLI::App& app, Request& request) {
  CLI::App& command = add_command(app, "serve", "Serve a model over HTTP", request, run_server);
  auto& [host, port, options] = request.serving;
  const auto add = [&](const char* name, auto& value, auto low, auto high, const char* help) {
    command.add_option(name, value, help)->capture_default_str()->check(CLI::Range(low, high));
  };
  const int most = serve::kMostConnections;
  command.add_option("--host", host, "The address to listen on")->capture_default_str();
  add("--port", port, 0, 65535, "0 picks a free one");
  add("--batch", options.batch, 1, most, "The most requests to run as one");
  add("--batch-wait", options.batch_wait_ms, 0.0, 60e3, "Milliseconds to wait for a batch to fill");
  add("--replicas", options.replicas, 1, most, "Runs at a time, which share the cores");
  add("--queue", options.queue, 1, most, "Requests in flight, past which the answer is 503");
  command
      .add_option("--max-request", options.max_request_bytes, "The largest body; 64MiB by default")
      ->type_name("BYTES")
      ->transform([](const std::string& text) { return std::to_string(parse_bytes(text)); })
      ->check(CLI::Range(int64_t{1}, serve::kMostRequestBytes));
}

void add_commands(CLI::App& app, Request& request) {
  CLI::App& compiling = add_command(app, "compile", "Compile an ONNX model", request, compile);
  compiling.add_option("-o,--output", request.output, "The .ingot file to write")->required();
  compiling.add_option("--side-file", request.side_file, "A file of weights that models share");

  CLI::App& telling = add_command(app, "info", "Show inputs, outputs and memory", request, info);
  CLI::Option* json = telling.add_flag("--json", request.json, "As JSON");
  CLI::Option* graph =
      telling.add_flag("--graph", request.graph, "Show the compiled graph instead")->excludes(json);
  telling.add_flag("--passes", request.passes, "Show the graph after each pass instead")
      ->excludes(json, graph);

  CLI::App& listing = *app.add_subcommand("rewrites", "List the rewrites, in their order");
  listing.callback([&request] { rewrites(request); });
  listing.add_option("--plugin", "Those of this library too")
      ->type_name("FILE.so")
      ->take_all()
      ->each([&request](const std::string& path) { request.options.emplace_back("plugin", path); });

  CLI::App& running = add_command(app, "run", "Run a model once", request, run);
  running.add_option("inputs", request.inputs, "NAME=FILE.npy, or FILE.npz");
  running.add_option("-o,--output", request.output, "The folder for one NAME.npy an output");

  CLI::App& timing = add_command(app, "bench", "Time a model", request, bench);
  timing.add_flag("--profile", request.profile,
                  "Also show each step's time and share of the limit");
  timing.add_option("--trace", request.trace, "A JSON file of one run, for Perfetto");

  CLI::App& reporting =
      add_command(app, "report", "Write a page on steps, time and memory", request, report);
  reporting.add_option("-o,--output", request.output, "The HTML file to write")->required();

  CLI::App& comparing =
      add_command(app, "compare", "Check an ONNX model's rewrites and precision", request, compare);
  comparing
      .add_option("--tolerance", request.tolerance,
                  "The largest error, relative to a tensor's largest magnitude")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber);

  for (CLI::App* command : {&timing, &reporting, &comparing}) {
    command->add_option("inputs", request.inputs, "As for run; those left out are made up");
  }
  for (CLI::App* command : {&timing, &reporting}) {
    command->add_option("--seconds", request.seconds, "How long to measure")
        ->capture_default_str()
        ->check(CLI::Range(0.0, 3600.0));
  }
  add_serve(app, request);
}

}  // namespace
}  // namespace ingot::cli

int main(int argc, char** argv) {
  const std::ios_base::Init streams;  // which an older libstdc++ does not set up by itself
  std::signal(SIGXFSZ, SIG_IGN);      // so that the write fails instead, and is cleaned up
  ingot::cli::Request request;
  CLI::App app("Compiles ONNX models and runs them.", "ingot");
  app.set_version_flag("--version", INGOT_VERSION);
  app.require_subcommand(1);
  ingot::cli::add_commands(app, request);
  try {
    app.parse(argc, argv);
    if (std::fflush(stdout) != 0) throw ingot::IoError("cannot write to standard output");
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::bad_alloc&) {
    std::fputs("ingot: out of memory\n", stderr);
    return 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ingot: %s\n", error.what());
    return 1;
  }
}
