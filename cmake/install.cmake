# What `cmake --install` puts into a prefix. Nothing in it names the prefix, so that can move.

include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/shared_libraries.cmake)

set(libraries client)
if(NOT GPUBRIDGE_CLIENT_ONLY)
  list(APPEND libraries node)
  install(TARGETS gpubridge_cli)
  gpubridge_install_compilers(DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/gpubridge)
  # systemd looks in lib on every distribution.
  install(FILES packaging/gpubridge.service DESTINATION lib/systemd/system)
  install(FILES packaging/gpubridge.sysusers DESTINATION lib/sysusers.d RENAME gpubridge.conf)
  install(FILES packaging/node.json DESTINATION ${CMAKE_INSTALL_DATADIR}/gpubridge)
endif()

list(TRANSFORM libraries PREPEND gpubridge_shared_ OUTPUT_VARIABLE library_targets)
set_target_properties(gpubridge_api PROPERTIES EXPORT_NAME headers)
install(TARGETS gpubridge_api ${library_targets} EXPORT gpubridge
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/gpubridge TYPE INCLUDE FILES_MATCHING PATTERN *.hpp)

# Debian wants the folder to have the package's name.
if(GPUBRIDGE_CLIENT_ONLY)
  set(package_name gpubridge-client)
else()
  set(package_name gpubridge)
endif()
set(doc_dir ${CMAKE_INSTALL_DATAROOTDIR}/doc/${package_name})
install(FILES LICENSE DESTINATION ${doc_dir} RENAME copyright)
install(FILES README.md CHANGELOG.md DESTINATION ${doc_dir})
install(DIRECTORY docs DESTINATION ${doc_dir})

# find_package
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gpubridge)
set(generated ${PROJECT_BINARY_DIR}/package)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" caf_series ${gpubridge_CAF_VERSION})
cmake_path(GET GPUBRIDGE_CAF_INCLUDE_DIR PARENT_PATH caf_prefix)
configure_file(cmake/gpubridge-config.cmake.in ${generated}/gpubridge-config.cmake @ONLY)
write_basic_package_version_file(${generated}/gpubridge-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(EXPORT gpubridge NAMESPACE gpubridge:: FILE gpubridge-targets.cmake DESTINATION ${package_dir})
install(FILES ${generated}/gpubridge-config.cmake ${generated}/gpubridge-config-version.cmake
              cmake/caf.cmake
        DESTINATION ${package_dir})

# pkg-config. CAF and tl::expected have no files for it, so their folders are spelled out.
set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${pc_dir} OUTPUT_VARIABLE pc_prefix)
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
get_target_property(pc_cflags tl::expected INTERFACE_INCLUDE_DIRECTORIES)
list(APPEND pc_cflags ${GPUBRIDGE_CAF_INCLUDE_DIR})
list(FILTER pc_cflags INCLUDE REGEX "^/")
list(REMOVE_ITEM pc_cflags ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM pc_cflags PREPEND " -isystem ")
list(JOIN pc_cflags "" pc_cflags)
cmake_path(GET GPUBRIDGE_CAF_core_LIBRARY PARENT_PATH caf_library_dir)
set(pc_caf_libs "-lcaf_io -lcaf_core")
if(NOT caf_library_dir IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  string(PREPEND pc_caf_libs "-L${caf_library_dir} ")
endif()
foreach(library IN LISTS libraries)
  configure_file(cmake/gpubridge-${library}.pc.in ${generated}/gpubridge-${library}.pc @ONLY)
  install(FILES ${generated}/gpubridge-${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
