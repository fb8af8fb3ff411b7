# Links the installed programs so that they also run on Ubuntu 22.04, RHEL 9 and later systems.
# That takes Debian 12: a newer C library's headers call functions that those systems lack.

cmake_host_system_information(RESULT system QUERY DISTRIB_ID DISTRIB_VERSION_ID)
string(COMPARE EQUAL "${system}" "debian;12" can_be_portable)
include(CMakeDependentOption)
cmake_dependent_option(GPUPART_PORTABLE "Link the programs as the packages need them" ON
  "can_be_portable;NOT GPUPART_SANITIZE" OFF)

# gpupart_shipped(TARGET...) marks programs and libraries that go into the packages.
function(gpupart_shipped)
  if(NOT GPUPART_PORTABLE)
    return()
  endif()
  foreach(target ${ARGN})
    # Debian's archives cannot go into a shared library.
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE)
      set_target_properties(${target} PROPERTIES LINKS_ARCHIVES ON)
    endif()
    target_link_libraries(${target} PRIVATE gpupart_older_libstdcxx)
  endforeach()
endfunction()

# gpupart_needs_carried(TARGET PATH) lets a target find the libraries that the packages carry. PATH
# leads from the target's folder to the private one.
function(gpupart_needs_carried target path)
  if(GPUPART_PORTABLE)
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "$ORIGIN/${path}/carried" BUILD_WITH_INSTALL_RPATH ON)
  endif()
endfunction()

if(NOT GPUPART_PORTABLE)
  return()
endif()

set(folder /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
file(GLOB archives ${folder}/libabsl_*.a)
foreach(name grpc++_reflection grpc++ grpc gpr upb address_sorting re2 cares protobuf pugixml sqlite3)
  list(APPEND archives ${folder}/lib${name}.a)
endforeach()
list(JOIN archives "," group)
target_link_libraries(bundled::archives INTERFACE
  "-Wl,--start-group,${group},--end-group,-lssl,-lcrypto,-lz")
add_library(gpupart_older_libstdcxx OBJECT ${CMAKE_CURRENT_LIST_DIR}/older_libstdcxx.cc)

# For cmake/package/notices: the archives, the libraries that are only headers, and the carried ones.
set(bundled ${archives} /usr/include/CLI/CLI.hpp /usr/include/nlohmann/json.hpp
  /usr/include/utf8cpp/utf8.h ${folder}/libprometheus-cpp-core.so ${folder}/libcivetweb.so)
list(JOIN bundled "\n" lines)
file(CONFIGURE OUTPUT bundled.txt CONTENT "${lines}\n")
