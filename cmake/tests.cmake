enable_testing()

# Each folder of tests/cpp is one program.
list(TRANSFORM built_tests PREPEND tests/cpp/ OUTPUT_VARIABLE patterns)
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests/cpp ${patterns})
foreach(folder ${folders})
  file(GLOB files CONFIGURE_DEPENDS tests/cpp/${folder}/*.cpp)
  if(files)
    add_executable(test_${folder} ${files})
    target_include_directories(test_${folder} PRIVATE src tests/cpp)
    # Tests spend their time in the library, so optimising them would only slow the build.
    target_compile_options(test_${folder} PRIVATE -O0)
    target_link_libraries(test_${folder} PRIVATE steppe fmt::fmt hwy::hwy GTest::gmock_main)
    steppe_compile_by_folder(test_${folder})
    add_test(NAME ${folder} COMMAND test_${folder})
    set_tests_properties(${folder} PROPERTIES TIMEOUT 600)
  endif()
endforeach()

if(TARGET test_manual)
  include(cmake/manual.cmake)
endif()

if(STEPPE_MPI)
  add_executable(test_mpi tests/mpi/ranks_test.cpp)
  target_compile_options(test_mpi PRIVATE -O0)
  target_link_libraries(test_mpi PRIVATE steppe::mpi GTest::gtest_main)
  add_test(NAME mpi_alone COMMAND test_mpi)
  add_test(NAME mpi COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:test_mpi>)
  set(open_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
    OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1)
  set_tests_properties(mpi PROPERTIES TIMEOUT 120 ENVIRONMENT "${open_mpi}")
endif()

find_program(STEPPE_GCC g++)
if(TARGET test_cuda AND STEPPE_GCC AND LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(tests/cuda/standin)
  add_dependencies(test_cuda cuda_standin)
  set(standin ${PROJECT_BINARY_DIR}/standin)
  set_tests_properties(cuda PROPERTIES
    ENVIRONMENT "LD_LIBRARY_PATH=${standin};STEPPE_CACHE_DIR=${standin}/kernels")
elseif(TARGET test_cuda)
  set_tests_properties(cuda PROPERTIES DISABLED ON)
endif()

# Installs the library, then builds and runs a separate project that uses it.
if(NOT STEPPE_SANITIZE AND NOT STEPPE_KERNELS_ONLY)
  set(prefix ${PROJECT_BINARY_DIR}/package/prefix)
  add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
  add_test(NAME package COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/tests/package ${PROJECT_BINARY_DIR}/package/build
    --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
      -DWITH_MPI=${STEPPE_MPI}
    --test-command ${CMAKE_CTEST_COMMAND} --output-on-failure)
  set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
  set_tests_properties(package PROPERTIES FIXTURES_REQUIRED installed)
endif()
