cmake_minimum_required(VERSION 3.22)
project(sheave VERSION 0.1.1 DESCRIPTION "Lowers PyTorch models onto devices" LANGUAGES CXX)

option(SHEAVE_BUILD_COMMAND "Build the sheave command" ${PROJECT_IS_TOP_LEVEL})
option(SHEAVE_INSTALL "Install sheave's headers, CMake package and command" ${PROJECT_IS_TOP_LEVEL})
option(SHEAVE_WARNINGS_AS_ERRORS "Fail on a warning in sheave's own programs" OFF)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, examples and benchmarks" ${SHEAVE_BUILD_COMMAND})
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  # The kernels are vectorized by hand, so -O3 would only slow the build.
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  include(.cmake/sanitizers.cmake)
endif()

set(sheave_include_dir ${PROJECT_SOURCE_DIR}/include)
set(sheave_is_installed FALSE)
include(.cmake/targets.cmake)
include(.cmake/models.cmake)
include(.cmake/single_headers.cmake)

add_library(sheave_warnings INTERFACE)
target_compile_options(sheave_warnings INTERFACE -Wall -Wextra -Wpedantic $<$<BOOL:${SHEAVE_WARNINGS_AS_ERRORS}>:-Werror>)

# A parent's build step may ask for the command later, from a directory that does not see this one's variables.
set(sheave_version ${PROJECT_VERSION} CACHE INTERNAL "")
set(sheave_lacks "${sheave_sheave_lacks}" CACHE INTERNAL "")
set_property(GLOBAL PROPERTY sheave_command_sources ${PROJECT_SOURCE_DIR}/examples/cli)
if(SHEAVE_BUILD_COMMAND)
  add_subdirectory(examples/cli)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING AND SHEAVE_BUILD_COMMAND)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL AND SHEAVE_BUILD_COMMAND)
  add_subdirectory(benchmarks)
endif()

if(SHEAVE_INSTALL)
  include(.cmake/install.cmake)
endif()
