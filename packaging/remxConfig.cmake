# Defines remx::mxnet. The paths follow this file, so the installed tree can be moved.
if(NOT TARGET remx::mxnet)
  get_filename_component(_remx_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(remx::mxnet SHARED IMPORTED)
  set_target_properties(remx::mxnet PROPERTIES
    IMPORTED_LOCATION "${_remx_prefix}/lib/libmxnet.so"
    IMPORTED_SONAME libmxnet.so
    INTERFACE_INCLUDE_DIRECTORIES "${_remx_prefix}/include")
  unset(_remx_prefix)
endif()
