# Puts the shared libraries that the extension links into the wheel. Each gets a name of its own, so
# that another package in the process is never given it in place of the system's.
cmake_path(GET Python_EXECUTABLE PARENT_PATH python_programs)
find_program(STEPPE_PATCHELF patchelf HINTS ${python_programs} REQUIRED)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)

foreach(library fmt::fmt hwy::hwy)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    set(soname $<TARGET_SONAME_FILE_NAME:${library}>)
    set(folder "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/steppe")
    install(CODE "
      file(COPY_FILE \"$<TARGET_FILE:${library}>\" \"${folder}/steppe-${soname}\")
      execute_process(COMMAND \"${STEPPE_PATCHELF}\" --set-soname steppe-${soname} steppe-${soname}
        WORKING_DIRECTORY \"${folder}\" COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND \"${STEPPE_PATCHELF}\" --replace-needed ${soname} steppe-${soname}
        $<TARGET_FILE_NAME:_core> WORKING_DIRECTORY \"${folder}\" COMMAND_ERROR_IS_FATAL ANY)"
      COMPONENT python)
  endif()
endforeach()
