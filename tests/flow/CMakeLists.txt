find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ingot_flow_tests ${sources})
target_compile_options(ingot_flow_tests PRIVATE -O0)
target_link_libraries(ingot_flow_tests PRIVATE ingot_flow GTest::gtest)
add_test(NAME ingot_flow_tests COMMAND ingot_flow_tests)
