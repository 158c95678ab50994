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
endfunction()
