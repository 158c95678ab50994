// Reads a file as .npy or .npz.
#include "cli/npy.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("array", 0));
  ingot::File(path, O_WRONLY | O_TRUNC).write(0, std::as_bytes(std::span(data, size)));
  if (size != 0 && data[0] == 'P') {
    ingot::cli::read_npz(path);
  } else {
    ingot::cli::read_npy(path);
  }
  return 0;
} catch (const ingot::Error&) {
  return 0;
}
