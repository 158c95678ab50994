#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/options.h"
#include "runtime/model.h"
#include "serve/options.h"

namespace ingot::cli {

// The command line. Each command reads the fields that it has options for.
struct Request {
  std::string model;
  std::vector<std::pair<std::string, std::string>> options;  // for CompileOptions::set
  std::vector<std::string> values;
  int64_t threads = 0;

  std::vector<std::string> inputs;
  std::string output;
  std::string side_file;
  bool json = false;
  bool graph = false;
  bool passes = false;
  bool profile = false;
  std::string trace;
  double seconds = 2;
  double tolerance = 1e-3;
  struct {
    std::string host = "127.0.0.1";
    int port = 8000;
    serve::ServiceOptions options;
  } serving;
};

void compile(const Request& request);
void info(const Request& request);
void rewrites(const Request& request);
void run(const Request& request);
void bench(const Request& request);
void report(const Request& request);
void compare(const Request& request);
void run_server(const Request& request);

CompileOptions options_of(const Request& request);

struct Opened {
  std::shared_ptr<Model> model;
  InputShapes shapes;  // from --shape, where it came too late to compile for
};
Opened open(const Request& request);

// Reads NAME=FILE.npy and FILE.npz. Weights are bound to the model, and states set in the context.
NamedTensors read_inputs(const Request& request, Model& model, Context& context);
// Adds the inputs that are missing, in these shapes or in typical ones.
void make_up_the_rest(const Model& model, InputShapes shapes, NamedTensors& inputs);

void write_text(const std::string& path, std::string_view text, const Request& request);
// The lines of a table. Each letter of `alignment` is '<' or '>', for one column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace ingot::cli
