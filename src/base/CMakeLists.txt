gpupart_module(base
  SOURCES announcements.cc files.cc host_port.cc install_paths.cc pci_address.cc processes.cc
    status.cc text.cc
  PUBLIC bundled::abseil Threads::Threads)
set_source_files_properties(install_paths.cc PROPERTIES COMPILE_DEFINITIONS
  "GPUPART_VERSION=\"${PROJECT_VERSION}\";GPUPART_PRIVATE_DIR=\"${GPUPART_PRIVATE_DIR}\"")

gpupart_module(log SOURCES log.cc PUBLIC gpupart_base PRIVATE PkgConfig::SYSTEMD)

# A library of its own, so that a new commit relinks only the programs that print it.
set(commit ${CMAKE_CURRENT_BINARY_DIR}/commit.inc)
add_custom_target(generate_commit BYPRODUCTS ${commit}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${commit} -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake VERBATIM)
gpupart_module(commit SOURCES commit.cc PUBLIC gpupart_base)
target_include_directories(gpupart_commit PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(gpupart_commit generate_commit)
add_dependencies(gpupart_generated generate_commit)
