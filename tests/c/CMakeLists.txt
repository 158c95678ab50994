add_executable(ingot_c_checks checks.c count_allocations.c)
target_include_directories(ingot_c_checks PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(ingot_c_checks PRIVATE ingot_shared_ingot Threads::Threads m)

# The tests build the examples on their own. Here they meet the warnings and clang-tidy.
add_library(ingot_examples OBJECT ../../examples/embed/classify.c ../../examples/embed/classify.cc
  ../../examples/embed/pipeline.cc)
target_include_directories(ingot_examples PRIVATE "${PROJECT_SOURCE_DIR}/include")

# Plug-ins, for tests/python/test_plugins.py.
function(ingot_test_plugin name source)
  add_library(${name} MODULE ${source})
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
endfunction()
ingot_test_plugin(operators ../../examples/extend/operators.c)
ingot_test_plugin(snake ../../examples/extend/snake.cc)
ingot_test_plugin(probes probes.cc)

add_executable(ingot_graph_checks graph_checks.cc)
target_compile_options(ingot_graph_checks PRIVATE -O0)
target_include_directories(ingot_graph_checks PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(ingot_graph_checks PRIVATE ingot_shared_ingot)
target_sources(ingot_examples PRIVATE ../../examples/extend/build_graph.cc)
