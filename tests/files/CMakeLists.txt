find_package(GTest REQUIRED)

# Tests get the command line's reader of .npz files, and a plug-in for the custom operator.
add_library(ingot_file_support OBJECT ../../src/cli/npy.cc)
target_include_directories(ingot_file_support PUBLIC "${PROJECT_SOURCE_DIR}/src")
target_compile_options(ingot_file_support PUBLIC -O0)
target_link_libraries(ingot_file_support PUBLIC ingot_extend)
add_library(file_operators MODULE ../../examples/extend/operators.c)
target_include_directories(file_operators PRIVATE "${PROJECT_SOURCE_DIR}/include")

add_executable(ingot_file_tests files_test.cc)
target_compile_definitions(ingot_file_tests PRIVATE
  "FILES=\"${CMAKE_CURRENT_SOURCE_DIR}\"" "PLUGIN=\"$<TARGET_FILE:file_operators>\"")
target_link_libraries(ingot_file_tests PRIVATE ingot_file_support GTest::gtest_main)
add_dependencies(ingot_file_tests file_operators)
add_test(NAME ingot_file_tests COMMAND ingot_file_tests)

add_executable(ingot_encode encode.cc)
target_link_libraries(ingot_encode PRIVATE ingot_file_support)

if(INGOT_FRONTS)
  add_custom_target(files USES_TERMINAL
    COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${PROJECT_BINARY_DIR}/python"
      "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/write.py"
      $<TARGET_FILE:ingot_encode> $<TARGET_FILE:file_operators>)
  add_dependencies(files _native)
endif()
