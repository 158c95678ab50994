cmake_minimum_required(VERSION 4.4)
project(Extend LANGUAGES C CXX)

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Ingot REQUIRED)

# A plug-in needs only the headers.
add_library(operators MODULE operators.c)
target_link_libraries(operators PRIVATE $<COMPILE_ONLY:Ingot::runtime>)
add_library(snake MODULE snake.cc)
target_link_libraries(snake PRIVATE $<COMPILE_ONLY:Ingot::runtime>)

add_executable(build_graph build_graph.cc)
target_link_libraries(build_graph PRIVATE Ingot::ingot)
