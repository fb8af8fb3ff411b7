cmake_minimum_required(VERSION 3.25)
project(gpupart VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Host daemon that partitions a GPU server among tenants")

option(GPUPART_WERROR "Treat compiler warnings as errors" OFF)
option(GPUPART_TESTS "Build the tests" ON)
set(GPUPART_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Portable.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(src)
include(cmake/Install.cmake)

if(GPUPART_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
