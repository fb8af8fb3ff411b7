# Every library comes from Debian 12 or 13; scripts/install-deps names the packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(Protobuf REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(pugixml REQUIRED)

pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(PCI REQUIRED IMPORTED_TARGET libpci)
pkg_check_modules(KMOD REQUIRED IMPORTED_TARGET libkmod)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# Defines bundled::NAME, which stands for these shared libraries. In a program that Portable.cmake
# marks, it stands for their archives instead.
add_library(bundled::archives INTERFACE IMPORTED)
function(bundled_library name)
  set(marked "$<BOOL:$<TARGET_PROPERTY:LINKS_ARCHIVES>>")
  add_library(bundled::${name} INTERFACE IMPORTED)
  target_link_libraries(bundled::${name} INTERFACE "$<${marked}:bundled::archives>")
  foreach(library ${ARGN})
    target_link_libraries(bundled::${name} INTERFACE "$<$<NOT:${marked}>:${library}>")
  endforeach()
endfunction()
bundled_library(abseil
  absl::status absl::statusor absl::strings absl::str_format absl::synchronization absl::time)
bundled_library(protobuf protobuf::libprotobuf)
bundled_library(grpc ${GRPC_REFLECTION} PkgConfig::GRPC protobuf::libprotobuf)
bundled_library(pugixml pugixml::pugixml)
bundled_library(sqlite SQLite::SQLite3)
