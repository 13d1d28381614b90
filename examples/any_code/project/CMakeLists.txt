# CC="libdescriptor cc" CXX="libdescriptor cc" cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.19)
project(forces C CXX)

add_library(pair STATIC pair.c)
add_executable(forces forces.cpp)
target_link_libraries(forces PRIVATE pair)
