# Puts CAF and fmt, which `client_library` loads, into a wheel with their licences. OpenSSL stays the
# system's: Python loads that one too, and it gets the security updates.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${client_library} RESOLVED_DEPENDENCIES_VAR carried
     PRE_INCLUDE_REGEXES "^lib(caf_|fmt)" PRE_EXCLUDE_REGEXES ".")
set(folder $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib)
foreach(library IN LISTS carried)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${folder}/${name})
endforeach()
foreach(package IN ITEMS libcaf libfmt)
  if(EXISTS /usr/share/doc/${package}-dev/copyright)
    file(COPY_FILE /usr/share/doc/${package}-dev/copyright ${folder}/${package}.copyright)
  endif()
endforeach()
