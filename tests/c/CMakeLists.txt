add_executable(ingot_c_checks checks.c count_allocations.c)
target_include_directories(ingot_c_checks PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(ingot_c_checks PRIVATE ingot_shared_ingot Threads::Threads m)

# The tests build the examples on their own. Here they meet the warnings and clang-tidy.
add_library(ingot_examples OBJECT ../../examples/embed/classify.c ../../examples/embed/classify.cc
  ../../examples/embed/pipeline.cc)
target_include_directories(ingot_examples PRIVATE "${PROJECT_SOURCE_DIR}/include")
