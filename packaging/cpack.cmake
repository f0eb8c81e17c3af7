# A .deb and a tarball of what cmake/install.cmake installs.

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "") # Git makes those.
set(CPACK_PACKAGE_NAME ${package_name})
set(CPACK_PACKAGE_FILE_NAME ${package_name}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The gpubridge authors" CACHE STRING "The maintainer of the .deb")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
# Whatever the umask of whoever packs it.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/triggers)

# dpkg-shlibdeps finds the libraries. These are what the headers include.
set(depends libexpected-dev nlohmann-json3-dev)
if(GPUBRIDGE_CAF_INCLUDE_DIR STREQUAL "/usr/include")
  list(APPEND depends libcaf-dev)
endif()
# It misses LLVM's where it finds that through the run path, as a link of the -dev package.
if(GPUBRIDGE_WITH_CPU AND LLVM_DIR MATCHES "^/usr/lib/(cmake/)?llvm-([0-9]+)")
  list(APPEND depends libllvm${CMAKE_MATCH_2})
endif()
# What is loaded at run time.
set(suggests "")
if(GPUBRIDGE_WITH_UCX)
  list(APPEND suggests libucx0)
endif()

if(GPUBRIDGE_CLIENT_ONLY)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "client library for a gpubridge cluster of GPUs")
  set(CPACK_PACKAGE_DESCRIPTION "\
The C++20 library and headers with which an application compiles and runs
kernels on a gpubridge cluster. It needs neither CUDA nor LLVM.")
else()
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "distributed GPU runtime for C++ actor applications")
  set(CPACK_PACKAGE_DESCRIPTION "\
gpubridge lets a clustered application use every GPU in its cluster as if it
were local. This package has the command, a systemd unit for a node, and the
C++20 libraries with their headers. To compile kernels, a node needs the CUDA
Toolkit 12 or 13, even without a GPU.")
  list(APPEND depends "systemd-standalone-sysusers | systemd-sysusers")
  list(PREPEND suggests cuda-toolkit libopenblas0)
  if(GPUBRIDGE_WITH_OPENCL)
    list(APPEND suggests opencl-icd)
  endif()
  set(CPACK_DEBIAN_PACKAGE_PROVIDES "gpubridge-client (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS gpubridge-client)
  set(CPACK_DEBIAN_PACKAGE_REPLACES gpubridge-client)
  foreach(file IN ITEMS conffiles postinst postrm prerm)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/${file})
  endforeach()
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian/add_settings.cmake)
endif()
list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
list(JOIN suggests ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)

include(CPack)
