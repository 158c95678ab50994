#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/model.h"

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
  bool profile = false;
  double seconds = 2;
};

void compile(const Request& request);
void info(const Request& request);
void run(const Request& request);
void bench(const Request& request);

struct Opened {
  std::shared_ptr<Model> model;
  InputShapes shapes;  // from --shape, where it came too late to compile for
};
Opened open(const Request& request);

// Reads NAME=FILE.npy and FILE.npz. Weights are bound to the model, and states set in the context.
NamedTensors read_inputs(const Request& request, Model& model, Context& context);
std::vector<TensorView> views_of(const NamedTensors& tensors);

// Such as "1.5 MiB".
std::string readable_bytes(int64_t bytes);
// The lines of a table. Each letter of `alignment` is '<' or '>', for one column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace ingot::cli
