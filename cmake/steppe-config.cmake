include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(hwy)

include(${CMAKE_CURRENT_LIST_DIR}/steppe-targets.cmake)

foreach(component IN LISTS steppe_FIND_COMPONENTS)
  if(component STREQUAL mpi AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/steppe-mpi-targets.cmake)
    set(MPI_CXX_SKIP_MPICXX ON)
    find_dependency(MPI 3 COMPONENTS CXX)
    include(${CMAKE_CURRENT_LIST_DIR}/steppe-mpi-targets.cmake)
    set(steppe_mpi_FOUND TRUE)
  elseif(steppe_FIND_REQUIRED_${component})
    set(steppe_FOUND FALSE)
    set(steppe_NOT_FOUND_MESSAGE
      "There is no component '${component}'. The only one is 'mpi', if built with -DSTEPPE_MPI=ON.")
  endif()
endforeach()
