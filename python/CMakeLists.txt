# The package gpubridge. In a build tree it is ready to import from the folder python. Under pip,
# the component `python` is the package's folder in the wheel.

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/build/venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/build/venv/bin/python)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(GPUBRIDGE_PYTHON ${Python_EXECUTABLE} PARENT_SCOPE)

# pip puts nanobind into a new folder for each build. A copy keeps its path, and so ccache's hits.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_cmake OUTPUT_STRIP_TRAILING_WHITESPACE
                RESULT_VARIABLE nanobind_missing)
if(nanobind_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nanobind. Run scripts/setup test.")
endif()
cmake_path(GET nanobind_cmake PARENT_PATH nanobind_root)
file(COPY ${nanobind_root}/cmake ${nanobind_root}/ext ${nanobind_root}/include ${nanobind_root}/src
     DESTINATION third_party)
find_package(nanobind CONFIG REQUIRED NO_DEFAULT_PATH
             PATHS ${CMAKE_CURRENT_BINARY_DIR}/third_party/cmake)

set(package ${CMAKE_CURRENT_BINARY_DIR}/gpubridge)
set(hot_sources binding/arguments.cpp binding/interpreter.cpp binding/queues.cpp)
set(cold_sources binding/arrays.cpp binding/cluster.cpp binding/collectives.cpp
                 binding/embedded.cpp binding/grains.cpp binding/swarms.cpp binding/tensors.cpp)
nanobind_add_module(gpubridge_python NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK
                    ${hot_sources} ${cold_sources})
target_compile_options(nanobind-static-ps PRIVATE -w)
# Optimising these would double their compile time, to save a fraction of a microsecond a call.
set_property(SOURCE ${cold_sources} PROPERTY COMPILE_OPTIONS -Og)
set_target_properties(gpubridge_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib)
target_include_directories(gpubridge_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gpubridge_python PRIVATE gpubridge_shared_client fmt::fmt ${CMAKE_DL_LIBS})
set(libraries gpubridge_shared_client)
if(NOT GPUBRIDGE_CLIENT_ONLY)
  list(APPEND libraries gpubridge_shared_node)
  target_link_libraries(gpubridge_python PRIVATE gpubridge_shared_node)
  add_dependencies(gpubridge_python gpubridge_cli)
endif()
set_property(SOURCE binding/embedded.cpp PROPERTY COMPILE_DEFINITIONS
  GPUBRIDGE_VERSION="${PROJECT_VERSION}" GPUBRIDGE_WITH_NODE=$<TARGET_EXISTS:gpubridge_shared_node>)

file(GLOB modules CONFIGURE_DEPENDS gpubridge/*.py gpubridge/*.pyi gpubridge/py.typed)
if(NOT SKBUILD)
  # Links put the sources, the command and the compilers where a wheel has them.
  file(MAKE_DIRECTORY ${package} ${PROJECT_BINARY_DIR}/libexec)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
  file(CREATE_LINK ../bin ${PROJECT_BINARY_DIR}/libexec/gpubridge SYMBOLIC)
  return()
endif()

install(FILES ${modules} DESTINATION . COMPONENT python)
install(TARGETS gpubridge_python DESTINATION . COMPONENT python)
# A wheel holds no links, so each library has one name.
set_property(TARGET ${libraries} PROPERTY VERSION)
set_property(TARGET ${libraries} PROPERTY SOVERSION)
set_property(TARGET ${libraries} PROPERTY INSTALL_RPATH $ORIGIN)
# A RUNPATH would switch off the interpreter's own RPATH. Conda's Python would then get the system's
# OpenSSL or SQLite from us, and its own modules could not load.
set_property(TARGET gpubridge_python ${libraries} APPEND PROPERTY LINK_OPTIONS
             LINKER:--disable-new-dtags)
install(TARGETS ${libraries} DESTINATION lib COMPONENT python)
if(NOT GPUBRIDGE_CLIENT_ONLY)
  get_property(workers GLOBAL PROPERTY GPUBRIDGE_WORKERS)
  set_property(TARGET gpubridge_cli PROPERTY INSTALL_RPATH $ORIGIN/../lib)
  set_property(TARGET ${workers} PROPERTY INSTALL_RPATH $ORIGIN/../../lib)
  install(TARGETS gpubridge_cli DESTINATION bin COMPONENT python)
  gpubridge_install_compilers(DESTINATION libexec/gpubridge COMPONENT python)
endif()
install(CODE "set(client_library [[$<TARGET_FILE:gpubridge_shared_client>]])" COMPONENT python)
install(SCRIPT carry_libraries.cmake COMPONENT python)
