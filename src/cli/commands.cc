// What the commands share, and the two that are short.
#include "cli/commands.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "cli/npy.h"
#include "cli/progress.h"
#include "engine/engine.h"
#include "runtime/context.h"
#include "runtime/views.h"

namespace ingot::cli {
namespace {

// Names and paths may both hold a '=', so the longest name of an input wins.
std::pair<std::string, std::string> split_input(const std::string& text, const Module& module) {
  size_t end = text.find('=');
  if (end == std::string::npos) throw InvalidArgument("expected NAME=FILE.npy, got {:?}", text);
  for (const std::vector<Port>* ports : {&module.inputs, &module.frozen_inputs}) {
    for (const Port& port : *ports) {
      if (text.starts_with(port.name + "=")) end = std::max(end, port.name.size());
    }
  }
  return {text.substr(0, end), text.substr(end + 1)};
}

std::string plain_name(std::string_view name) {
  constexpr size_t kLongest = 200;
  std::string plain(name.substr(0, kLongest));
  for (char& letter : plain) {
    const auto code = static_cast<unsigned char>(letter);
    const bool may_follow = (letter == '.' || letter == '-') && &letter != plain.data();
    if (code < 0x80 && std::isalnum(code) == 0 && !may_follow) letter = '_';
  }
  return plain.empty() ? "_" : plain;
}

// Distinct even where the file system ignores case. Names that are plain already go first.
std::vector<std::string> file_names(std::span<const Context::Output> outputs) {
  std::vector<std::string> names(outputs.size());
  std::set<std::string> taken;
  const auto take = [&](std::string name) {
    for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
    return taken.insert(std::move(name)).second;
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name(outputs[i].tensor.name);
    if (plain_name(name) == name && take(name)) names[i] = name;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string plain = plain_name(outputs[i].tensor.name);
    for (int number = 1; names[i].empty(); ++number) {
      const std::string name = number == 1 ? plain : fmt::format("{}-{}", plain, number);
      if (take(name)) names[i] = name;
    }
  }
  return names;
}

void require_apart_from_model(const std::string& output, const Request& request) {
  std::error_code missing;
  if (std::filesystem::equivalent(request.model, output, missing)) {
    throw InvalidArgument("the output {} would replace the model itself", output);
  }
}

// A model keeps its options for compiling again, when the progress line is long gone.
PassObserver shown_on(const std::shared_ptr<Progress>& progress) {
  return [weak = std::weak_ptr(progress)](std::string_view pass, const Graph& graph) {
    if (const auto line = weak.lock()) {
      line->set(fmt::format("compiling: {} nodes after {}", graph.nodes.size(), pass));
    }
  };
}

}  // namespace

CompileOptions options_of(const Request& request) {
  CompileOptions options;
  for (const auto& [key, value] : request.options) options.set(key, value);
  for (const std::string& text : request.values) {
    const auto [name, path] = split_assignment(text, "INPUT=FILE.npy");
    // A copy, as a server outlasts the file.
    options.import.values[name] = copy_of(view_of(name, read_npy(std::string(path))));
  }
  return options;
}

Opened open(const Request& request) {
  Source source = Source::of_file(request.model);
  CompileOptions options = options_of(request);
  const auto progress = std::make_shared<Progress>("reading the model");
  options.observe = shown_on(progress);
  InputShapes shapes;
  if (has_ingot_magic(source.data.bytes)) {
    for (const auto& [name, dims] : std::exchange(options.import.shapes, {})) {
      Ints& sizes = shapes[name];
      for (const DimOption& dim : dims) {
        const auto* size = std::get_if<int64_t>(&dim);
        if (size == nullptr) {
          throw InvalidArgument("for a compiled model, --shape takes sizes only");
        }
        sizes.push_back(*size);
      }
    }
  }
  return {load_model(std::move(source), options, resolve_threads(request.threads)), shapes};
}

NamedTensors read_inputs(const Request& request, Model& model, Context& context) {
  const Module& module = model.module();
  NamedTensors all;
  for (const std::string& text : request.inputs) {
    NamedTensors found;
    if (text.ends_with(".npz")) {
      found = read_npz(text);
    } else {
      const auto [name, path] = split_input(text, module);
      found[name] = read_npy(path);
    }
    all.merge(found);
    if (!found.empty()) throw InvalidArgument("input {:?} is given twice", found.begin()->first);
  }
  NamedTensors weights;
  for (const Port& port : module.inputs) {
    if (port.binding == Port::Binding::Weight) weights.insert(all.extract(port.name));
  }
  if (!weights.empty()) model.bind(weights, false);
  for (const StateLink& link : module.states) {
    if (const auto state = all.extract(link.input)) {
      context.set_state(view_of(link.input, state.mapped()));
    }
  }
  return all;
}

void write_text(const std::string& path, std::string_view text, const Request& request) {
  require_apart_from_model(path, request);
  PendingFile pending(path);
  pending.file().write(0, std::as_bytes(std::span(text)));
  pending.commit();
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += alignment[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i])
                                  : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    fmt::println("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void compile(const Request& request) {
  require_apart_from_model(request.output, request);
  const auto progress = std::make_shared<Progress>("reading the model");
  CompileOptions options = options_of(request);
  options.observe = shown_on(progress);
  const std::shared_ptr<Model> model =
      compile_model(Source::of_file(request.model), options, resolve_threads(request.threads));
  progress->set("writing");
  model->save(request.output, {.side_file = request.side_file});
}

void run(const Request& request) {
  const std::shared_ptr<Model> model = open(request).model;
  Context context(*model);
  const NamedTensors inputs = read_inputs(request, *model, context);
  context.run(views_of(inputs));

  std::vector<Context::Output> outputs(context.outputs().begin(), context.outputs().end());
  for (const StateLink& link : model->module().states) {
    outputs.push_back({context.state(link.input)});
    outputs.back().tensor.name = link.output;
  }
  const std::vector<std::string> names = file_names(outputs);
  if (!request.output.empty()) std::filesystem::create_directories(request.output);
  std::vector<std::vector<std::string>> rows;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& tensor = outputs[i].tensor;
    rows.push_back(
        {std::string(tensor.name), fmt::format("{}{}", tensor.dtype, to_string(tensor.dims))});
    if (request.output.empty()) continue;
    rows.back().push_back(std::filesystem::path(request.output) / (names[i] + ".npy"));
    write_npy(rows.back().back(), tensor);
  }
  print_table(rows, "<<<");
}

}  // namespace ingot::cli
