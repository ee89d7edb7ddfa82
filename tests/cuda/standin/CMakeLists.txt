# The stand-in for NVIDIA's libraries. README.md describes it.
set(folder ${PROJECT_BINARY_DIR}/standin)
configure_file(dialect.h ${folder}/dialect.h COPYONLY)

function(add_standin name version)
  add_library(standin_${name} SHARED EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(standin_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # The sanitizers would lose track of the fibers' stacks.
  target_compile_options(standin_${name} PRIVATE -fno-sanitize=all -ftree-vectorize)
  set_target_properties(standin_${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.${version} LIBRARY_OUTPUT_DIRECTORY ${folder}
    BUILD_RPATH_USE_ORIGIN ON CXX_VISIBILITY_PRESET default)
  target_link_options(standin_${name} PRIVATE -Wl,-Bsymbolic)
endfunction()

add_standin(cuda 1 device.cpp driver.cpp kernel.cpp memory.cpp)
add_standin(nvrtc 13 nvrtc.cpp)
add_standin(cublasLt 13 blas.cpp)
add_standin(nccl 2 nccl.cpp)
# Kernels find the C mathematical functions through the driver.
target_link_libraries(standin_cuda PRIVATE ${CMAKE_DL_LIBS} -Wl,--no-as-needed m)
target_link_libraries(standin_cublasLt PRIVATE standin_cuda)
target_link_libraries(standin_nccl PRIVATE standin_cuda)
target_link_libraries(standin_nvrtc PRIVATE ${CMAKE_DL_LIBS})

add_custom_target(cuda_standin ALL DEPENDS standin_cuda standin_nvrtc standin_cublasLt standin_nccl)
