find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP ${bindings})
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE steppe fmt::fmt)

steppe_compile_by_folder(_core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION steppe COMPONENT python)
  if(LINUX)
    include(cmake/bundle.cmake)
  endif()
else()
  # Beside the Python sources, so that a checkout can be imported.
  set_target_properties(_core PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/steppe)
endif()
