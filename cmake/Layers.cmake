# Parsing these takes a third of a cold build. They can hide a missing include, so it is a choice.
option(INGOT_PRECOMPILE_HEADERS "Precompile the standard library's and fmt's headers" OFF)

function(ingot_precompile_headers target)
  if(NOT INGOT_PRECOMPILE_HEADERS)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <chrono> <cmath> <deque> <functional> <map> <memory> <mutex> <numeric>
    <optional> <set> <span> <string> <tuple> <unordered_map> <variant> <vector> <fmt/ranges.h> ${ARGN})
  # Or ccache could not reuse what was built on them.
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# ingot_layer(NAME USES targets...) builds src/NAME as the library ingot_NAME.
#
# Each layer gets an include root that holds only a link to its own folder, so including a header
# of a layer that it does not use fails to compile.
function(ingot_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES")
  set(folder "${PROJECT_SOURCE_DIR}/src/${name}")
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  file(MAKE_DIRECTORY "${root}")
  file(CREATE_LINK "${folder}" "${root}/${name}" SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cc")

  add_library(ingot_${name} STATIC ${sources})
  target_include_directories(ingot_${name} PUBLIC "${root}")
  target_link_libraries(ingot_${name} PUBLIC ${layer_USES})
  ingot_precompile_headers(ingot_${name})
endfunction()
