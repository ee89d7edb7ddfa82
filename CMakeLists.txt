cmake_minimum_required(VERSION 3.25)
project(steppe VERSION 0.1.0 LANGUAGES CXX)

option(STEPPE_TESTS "Build the C++ tests" OFF)
option(STEPPE_EXAMPLES "Build the C++ examples" OFF)
option(STEPPE_BENCH "Build the C++ benchmarks" OFF)
option(STEPPE_PYTHON "Build the Python extension" OFF)
option(STEPPE_UNITY "Compile each folder as one unit" ON)
option(STEPPE_MPI "Build steppe::mpi, which needs an MPI library" OFF)
set(STEPPE_SANITIZE "" CACHE STRING "Sanitizers to build with: `address,undefined` or `thread`")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(STEPPE_CCACHE ccache)
  if(STEPPE_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${STEPPE_CCACHE})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The kernels are vectorised by hand, which is most of what -O3 would add.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

set(built_layers *)
if(STEPPE_SANITIZE)
  # Instrumented code compiles twice as fast at -Og as at -O1.
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
  add_compile_options(-fsanitize=${STEPPE_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  if(STEPPE_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # The same checks as calls rather than inline: the unrolled kernels compile a quarter faster.
    add_compile_options(--param=asan-instrumentation-with-call-threshold=0)
  endif()
  add_link_options(-fsanitize=${STEPPE_SANITIZE})
  if(STEPPE_SANITIZE STREQUAL "thread")
    # The thread pool and the allocator's lock are all in this layer.
    set(built_layers base)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/unity.cmake)
add_compile_options(-Wall -Wextra)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${built_layers}/*.cpp)
list(FILTER sources EXCLUDE REGEX "src/distributed/mpi/")
add_library(steppe STATIC ${sources})
add_library(steppe::steppe ALIAS steppe)
target_compile_features(steppe PUBLIC cxx_std_20)
target_include_directories(steppe
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_include_directories(steppe SYSTEM PRIVATE ${STEPPE_XXHASH_INCLUDE_DIR})
target_link_libraries(steppe PRIVATE fmt::fmt hwy::hwy Threads::Threads ${CMAKE_DL_LIBS}
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
include(cmake/device_code.cmake)
steppe_compile_by_folder(steppe)
include(cmake/install.cmake)
if(STEPPE_MPI)
  include(cmake/mpi.cmake)
endif()

# Makes `folder/name.cpp` the target `folder_name` and the program `folder/name`.
function(steppe_add_programs folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(file ${files})
    cmake_path(GET file STEM name)
    add_executable(${folder}_${name} ${file})
    target_include_directories(${folder}_${name} ${ARGN})
    target_link_libraries(${folder}_${name} PRIVATE steppe fmt::fmt Threads::Threads)
    set_target_properties(${folder}_${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
  endforeach()
endfunction()

if(STEPPE_EXAMPLES)
  steppe_add_programs(examples SYSTEM PRIVATE ${STEPPE_CSV_INCLUDE_DIR})
  foreach(reader choice imdb qa)
    target_link_libraries(examples_${reader} PRIVATE ZLIB::ZLIB)
  endforeach()
  target_link_libraries(examples_qa PRIVATE nlohmann_json::nlohmann_json)
endif()
if(STEPPE_BENCH)
  steppe_add_programs(bench PRIVATE src)
endif()
if(STEPPE_TESTS)
  include(cmake/tests.cmake)
endif()
if(STEPPE_PYTHON)
  include(cmake/python.cmake)
endif()
