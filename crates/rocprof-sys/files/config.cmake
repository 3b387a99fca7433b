# For find_package(rocprofiler-systems COMPONENTS user), as Taut provides it.
get_filename_component(_taut_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
foreach(_taut_target rocprofiler-systems rocprofiler-systems-user-library rocprofiler-systems-causal-api-library)
  if(NOT TARGET rocprofiler-systems::${_taut_target})
    add_library(rocprofiler-systems::${_taut_target} SHARED IMPORTED)
    set_target_properties(rocprofiler-systems::${_taut_target} PROPERTIES
      IMPORTED_LOCATION "${_taut_prefix}/lib/librocprof-sys-user.so"
      INTERFACE_INCLUDE_DIRECTORIES "${_taut_prefix}/include")
  endif()
endforeach()
set(rocprofiler-systems_INCLUDE_DIRS "${_taut_prefix}/include")
set(rocprofiler-systems_LIBRARIES rocprofiler-systems::rocprofiler-systems)
