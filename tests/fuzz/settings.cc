// A model may ask for more memory than there is, which Ingot must report and survive. Any other
// allocation of that size, and any undefined behaviour, is a finding.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=16";
}

extern "C" const char* __ubsan_default_options() { return "halt_on_error=1:print_stacktrace=1"; }
// NOLINTEND(readability-identifier-naming)
