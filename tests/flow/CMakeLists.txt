find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ingot_flow_tests ${sources})
target_compile_options(ingot_flow_tests PRIVATE -O0)
target_link_libraries(ingot_flow_tests PRIVATE ingot_flow GTest::gtest)
add_test(NAME ingot_flow_tests COMMAND ingot_flow_tests)

# The same under ThreadSanitizer, on request. Only flows are instrumented, which keeps it quick.
add_executable(ingot_flow_tests_tsan EXCLUDE_FROM_ALL
  ${sources} $<TARGET_PROPERTY:ingot_flow,SOURCES>)
set_target_properties(ingot_flow_tests_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(ingot_flow_tests_tsan PRIVATE
  $<TARGET_PROPERTY:ingot_flow,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(ingot_flow_tests_tsan PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(ingot_flow_tests_tsan PRIVATE -fsanitize=thread)
target_link_libraries(ingot_flow_tests_tsan PRIVATE ingot_runtime GTest::gtest)
add_custom_target(tsan COMMAND ingot_flow_tests_tsan --gtest_brief=1 USES_TERMINAL)
