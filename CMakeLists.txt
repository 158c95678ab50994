cmake_minimum_required(VERSION 4.4)
project(Ingot VERSION 0.1.0 LANGUAGES C CXX)

string(COMPARE EQUAL "${SKBUILD}" "" outside_pip)
option(INGOT_BUILD_TESTS "Build the C++ tests" ${outside_pip})
option(INGOT_FRONTS "Build the fronts, and the layers that need ONNX" ON)
set(INGOT_SANITIZE "" CACHE STRING "address (with UBSan and the fuzzers) or thread")

set(least_GNU 16)
set(least_Clang 22)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${least_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "Ingot needs GCC ${least_GNU} or Clang ${least_Clang}, and has "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# No contraction: a * b + c rounds the same way wherever the compiler happens to inline it.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
# At -O2 GCC makes vectors only of loops with no remainder. A remainder on shorter vectors too
# would add much code for little.
add_compile_options(
  "$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic;--param=vect-epilogues-nomask=0>")
# Nothing replaces our functions when it is loaded, and the linker drops those that are not called.
add_compile_options(-fno-semantic-interposition -ffunction-sections)
include(cmake/Sanitizers.cmake)

find_package(fmt REQUIRED)
find_package(hwy 1.4 REQUIRED)
find_package(Threads REQUIRED)
find_path(FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)

include(cmake/Layers.cmake)

ingot_layer(core USES fmt::fmt)
ingot_layer(graph USES ingot_core)
ingot_layer(format USES ingot_graph)
target_include_directories(ingot_format SYSTEM PUBLIC ${FLATBUFFERS_INCLUDE} ${XXHASH_INCLUDE})
ingot_layer(plan USES ingot_graph)
ingot_layer(cpu USES ingot_plan hwy::hwy)
ingot_layer(runtime USES ingot_cpu ingot_format Threads::Threads ${CMAKE_DL_LIBS})
ingot_layer(extend USES ingot_runtime)
target_include_directories(ingot_extend PUBLIC include)
ingot_layer(compiler USES ingot_runtime)
ingot_layer(flow USES ingot_runtime)
target_include_directories(ingot_flow PUBLIC include)

# Runs hardly touch these, and the runtime library should be small.
foreach(layer IN ITEMS graph format extend)
  target_compile_options(ingot_${layer} PRIVATE -Os)
endforeach()
set_source_files_properties(src/format/checksum.cc  # but this reads every weight
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# Kernels are compiled for AVX-512, AVX2 and the baseline on x86, and for NEON on Arm. Each further
# target would add build time and size but no speed.
target_compile_definitions(ingot_cpu PUBLIC
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128)")
# These two passes of GCC's make it spill a tile's sums.
target_compile_options(ingot_cpu PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-pre;-fno-tree-ter>")
# `Vector sums[4] = {}` gives zeros on x86, but the constructor of Highway's NEON vectors sets nothing.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(ingot_cpu PRIVATE -ftrivial-auto-var-init=zero
    $<$<CXX_COMPILER_ID:Clang>:-ftrivial-auto-var-init-max-size=1024>)
endif()

include(cmake/Schema.cmake)

if(INGOT_FRONTS)
  find_package(ONNX 1.22 REQUIRED)
  ingot_layer(onnx USES ingot_extend)
  target_link_libraries(ingot_onnx PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
  ingot_layer(engine USES ingot_compiler ingot_onnx)
  find_package(nlohmann_json REQUIRED)
  ingot_layer(inspect USES ingot_engine nlohmann_json::nlohmann_json)
  find_package(simdjson REQUIRED)
  ingot_layer(serve USES ingot_flow ingot_inspect)
  # The header alone: its CMake package would bring TLS and compression.
  find_path(HTTPLIB_INCLUDE httplib.h REQUIRED)
  target_include_directories(ingot_serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE})
  target_link_libraries(ingot_serve PRIVATE simdjson::simdjson)
  target_compile_definitions(ingot_serve PRIVATE "INGOT_VERSION=\"${PROJECT_VERSION}\"")

  include(cmake/Fronts.cmake)
  include(cmake/Cuda.cmake)
endif()

if(INGOT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/files)
  add_subdirectory(tests/flow)
  if(INGOT_FRONTS)
    add_subdirectory(tests/c)
    add_subdirectory(tests/cuda)
  endif()
endif()
if(INGOT_SANITIZE STREQUAL address)
  add_subdirectory(tests/fuzz)
endif()
