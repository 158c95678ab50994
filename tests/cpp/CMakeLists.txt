find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ingot_tests ${sources})
target_compile_options(ingot_tests PRIVATE -O1)
target_link_libraries(ingot_tests PRIVATE ingot_compiler ingot_serve GTest::gtest_main)
ingot_precompile_headers(ingot_tests <gtest/gtest.h>)
add_test(NAME ingot_tests COMMAND ingot_tests)
