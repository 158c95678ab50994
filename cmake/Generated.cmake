# Sources that the build writes.
set(generated "${PROJECT_BINARY_DIR}/generated")

set(schema "${PROJECT_SOURCE_DIR}/src/format/header.fbs")
add_custom_command(OUTPUT "${generated}/header_generated.h"
  COMMAND flatbuffers::flatc --cpp --scoped-enums -o "${generated}" "${schema}"
  DEPENDS "${schema}")
target_sources(ingot_format PRIVATE "${generated}/header_generated.h")
target_include_directories(ingot_format SYSTEM PRIVATE "${generated}")
target_link_libraries(ingot_format PRIVATE flatbuffers::flatbuffers)

set(layers core graph format plan cpu runtime extend compiler onnx engine)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_FILE:ingot_\\0>")
add_custom_command(OUTPUT "${generated}/fingerprint.cc"
  COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${layers}" "-DVERSION=${PROJECT_VERSION}"
    "-DOUTPUT=${generated}/fingerprint.cc" -P "${CMAKE_CURRENT_LIST_DIR}/Fingerprint.cmake"
  DEPENDS ${layers}
  VERBATIM)
add_library(ingot_fingerprint OBJECT "${generated}/fingerprint.cc")

# All of Ingot, for the fronts.
add_library(ingot_full INTERFACE)
target_sources(ingot_full INTERFACE $<TARGET_OBJECTS:ingot_fingerprint>)
target_link_libraries(ingot_full INTERFACE ingot_engine ingot_flow)
