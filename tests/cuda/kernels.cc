// NVRTC and kernel launches. The host's compiler builds the generated source, with traps on
// undefined behaviour, and a block's threads take turns between barriers.
#include <dlfcn.h>
#include <nvrtc.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

#include "standin.h"
#include "threads.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(performance-no-int-to-ptr,modernize-avoid-setjmp-longjmp)
using standin::counter;
using standin::require;

struct _nvrtcProgram {
  std::string source;
  std::string header;
};

struct CUkern_st {
  void (*call)(const int64_t*) = nullptr;
  std::vector<std::string> parameters;  // their types
  bool cooperates = false;
};

struct CUlib_st {
  void* module = nullptr;
  std::map<std::string, CUkern_st> kernels;
};

namespace {

struct Fiber {
  std::jmp_buf resume;
  std::array<char, 1 << 16> stack;
  bool is_done = false;
};

Threads threads;
std::array<std::unique_ptr<Fiber>, 1024> fibers;
std::jmp_buf scheduler;
std::function<void()> body;

void barrier() {
  if (_setjmp(fibers[threads.thread.x]->resume) == 0) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    body();
    fibers[threads.thread.x]->is_done = true;
    barrier();
  }
}

// Until its next barrier.
void resume(std::unique_ptr<Fiber>& fiber) {
  if (_setjmp(scheduler) != 0) return;
  if (fiber) {
    fiber->is_done = false;
    _longjmp(fiber->resume, 1);
  }
  fiber = std::make_unique<Fiber>();
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fiber->stack.data(), .ss_size = fiber->stack.size()};
  makecontext(&start, serve, 0);
  setcontext(&start);
}

void run_block(bool cooperates) {
  unsigned& thread = threads.thread.x;
  for (unsigned done = 0; done == 0;) {
    for (thread = 0; thread < threads.threads.x; ++thread) {
      cooperates ? resume(fibers[thread]) : body();
      done += !cooperates || fibers[thread]->is_done ? 1 : 0;
    }
    require(done == 0 || done == threads.threads.x, "all of a block's threads meet at a barrier");
  }
}

// Finds the kernels, and gives the source of a function for each that unpacks its arguments.
std::string read_kernels(const std::string& source, CUlib_st& library) {
  std::string callers;
  std::istringstream lines(source);
  CUkern_st* kernel = nullptr;
  for (std::string line; std::getline(lines, line);) {
    if (kernel != nullptr && line.contains("across_block")) kernel->cooperates = true;
    if (!line.contains("__global__")) continue;
    const size_t open = line.rfind('(');
    const size_t start = line.rfind(' ', open) + 1;
    const std::string name = line.substr(start, open - start);
    kernel = &library.kernels[name];
    callers += "extern \"C\" void call_" + name;
    callers += "(const int64_t* a) { " + name + "(";
    std::istringstream list(line.substr(open + 1, line.rfind(')') - open - 1));
    for (std::string parameter; std::getline(list, parameter, ',');) {
      const size_t number = kernel->parameters.size();
      callers += number == 0 ? "(" : ", (";
      callers += kernel->parameters.emplace_back(parameter.substr(0, parameter.rfind(' ')));
      callers += ")a[" + std::to_string(number) + "]";
    }
    callers += "); }\n";
  }
  return callers;
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "the stand-in refused"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*count*/, const char* const* headers,
                               const char* const* /*names*/) {
  *program = new _nvrtcProgram{source, headers[0]};
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

// Keeps what it is given in the folder STANDIN_PROGRAMS, for the real NVRTC.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  const int64_t number = counter("programs")++;
  if (const char* folder = std::getenv("STANDIN_PROGRAMS")) {
    std::ofstream file(std::filesystem::path(folder) / std::to_string(number));
    file << program->source << '\0' << program->header;
    for (int i = 0; i < count; ++i) file << '\0' << options[i];
  }
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* /*size*/) {
  return NVRTC_ERROR_INTERNAL_ERROR;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* /*log*/) {
  return NVRTC_ERROR_INTERNAL_ERROR;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->source.size() + 1;
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, program->source.c_str(), program->source.size() + 1);
  return NVRTC_SUCCESS;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*jit*/,
                                void** /*values*/, unsigned /*count*/,
                                cudaLibraryOption* /*options*/, void** /*settings*/,
                                unsigned /*settings_count*/) {
  *library = new CUlib_st;
  std::string folder = std::filesystem::temp_directory_path() / "standin-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "there is a folder for temporary files");
  const std::string source = static_cast<const char*>(code);
  std::ofstream(folder + "/kernels.cc") << source << read_kernels(source, **library);
  const std::string command = "cd '" + folder + "' && " STANDIN_COMPILE " kernels.cc -o kernels.so";
  require(std::system(command.c_str()) == 0, "kernels compile");  // NOLINT(*-command-processor)
  void* module = (*library)->module = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW);
  require(module != nullptr, "kernels link");
  std::filesystem::remove_all(folder);

  *static_cast<Threads**>(dlsym(module, "standin")) = &threads;
  for (auto& [name, kernel] : (*library)->kernels) {
    kernel.call = reinterpret_cast<decltype(kernel.call)>(dlsym(module, ("call_" + name).c_str()));
  }
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  *kernel = &library->kernels.at(name);
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  dlclose(library->module);
  delete library;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t /*shared*/, cudaStream_t stream) {
  const auto& kernel = *static_cast<const CUkern_st*>(function);
  if (grid.x == 0 || block.x == 0 || block.x > fibers.size()) return cudaErrorInvalidConfiguration;
  std::vector<int64_t> given(kernel.parameters.size());
  for (size_t i = 0; i < given.size(); ++i) std::memcpy(&given[i], arguments[i], sizeof(int64_t));
  standin::enqueue(stream, [&kernel, grid, block, given] {
    std::vector<int64_t> values = given;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& type = kernel.parameters[i];
      if (!type.ends_with('*') || type.ends_with("void*") || values[i] == 0) continue;
      values[i] =
          reinterpret_cast<int64_t>(standin::host_address(reinterpret_cast<void*>(values[i])));
    }
    body = [&] { kernel.call(values.data()); };
    threads = {.threads = {block.x},
               .blocks = {grid.x},
               .barrier = barrier,
               .widen = [](uint16_t bits) -> float { return std::bit_cast<_Float16>(bits); },
               .narrow = [](float x) { return std::bit_cast<uint16_t>(static_cast<_Float16>(x)); }};
    // Backwards, as nothing may depend on the order of blocks.
    for (threads.block.x = grid.x; threads.block.x-- > 0;) run_block(kernel.cooperates);
  });
  return cudaSuccess;
}
}
// NOLINTEND(performance-no-int-to-ptr,modernize-avoid-setjmp-longjmp)
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
