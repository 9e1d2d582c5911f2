# Put a copy of memplan's source beside this file. As a subdirectory, it builds only its core, which
# needs no third-party library.
cmake_minimum_required(VERSION 3.25)
project(memplan_example LANGUAGES CXX)

add_subdirectory(memplan)

add_executable(plan_buffers ../cmake/plan_buffers.cpp)
target_link_libraries(plan_buffers PRIVATE memplan::core)
