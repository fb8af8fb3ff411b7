pkg_check_modules(UMAD REQUIRED IMPORTED_TARGET libibumad)

gpupart_module(opensm SOURCES partition_file.cc PUBLIC gpupart_topology)

add_executable(gpupart-opensm
  config.cc main.cc partitions.cc running_opensm.cc server.cc stored_file.cc)
target_link_libraries(gpupart-opensm PRIVATE gpupart_opensm gpupart_config gpupart_log gpupart_proto
  gpupart_commit gpupart_subnet_proto CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::SYSTEMD PkgConfig::UMAD)
# In a unity build, GCC takes a source file for a header.
target_compile_options(gpupart-opensm PRIVATE -Wno-subobject-linkage)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

gpupart_shipped(gpupart-opensm)
install(TARGETS gpupart-opensm)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/gpupart-opensm.8
  DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES ${PROJECT_SOURCE_DIR}/config/opensm.json DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
