# The code that reads and writes the header of a .ingot file.
set(generated "${PROJECT_BINARY_DIR}/generated")
set(schema "${PROJECT_SOURCE_DIR}/src/format/header.fbs")
find_program(FLATC flatc REQUIRED)
add_custom_command(OUTPUT "${generated}/header_generated.h"
  COMMAND "${FLATC}" --cpp --scoped-enums -o "${generated}" "${schema}"
  DEPENDS "${schema}")
target_sources(ingot_format PRIVATE "${generated}/header_generated.h")
target_include_directories(ingot_format SYSTEM PRIVATE "${generated}")
