# Tracing the kernels' inner loops would slow each run and teach the fuzzers little.
file(GLOB kernels "${PROJECT_SOURCE_DIR}/src/cpu/simd/*.cc")
set_source_files_properties(${kernels} TARGET_DIRECTORY ingot_cpu
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)

# Builds NAME.cc as bin/fuzz_NAME.
function(ingot_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "WITH;USES")
  add_executable(fuzz_${name} ${name}.cc settings.cc ${fuzzer_WITH})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  target_include_directories(fuzz_${name} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_include_directories(fuzz_${name} SYSTEM PRIVATE "${generated}")
  target_link_libraries(fuzz_${name} PRIVATE ${fuzzer_USES})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

ingot_fuzzer(loader WITH exercise.cc USES ingot_runtime)
ingot_fuzzer(onnx WITH exercise.cc USES ingot_full protobuf::libprotobuf)
ingot_fuzzer(npy WITH ../../src/cli/npy.cc USES ingot_runtime)
ingot_fuzzer(wire USES ingot_flow)
ingot_fuzzer(request USES ingot_serve)
