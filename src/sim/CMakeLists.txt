gpupart_module(sim_description
  SOURCES description_formatter.cc description_keys.cc description_parser.cc
  PUBLIC gpupart_base PRIVATE gpupart_topology)

set(embedded_profiles "")
foreach(profile hgx-h100 hgx-b200 hgx-a100 pcie-l40s mi300x)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiles/${profile}.pci)
  file(READ profiles/${profile}.pci text)
  string(APPEND embedded_profiles "{\"${profile}\", R\"pci(${text})pci\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_profiles.inc CONTENT "@embedded_profiles@" @ONLY)

gpupart_module(sim
  SOURCES announce.cc boot.cc config_space.cc detached.cc device.cc driver_core.cc fabric.cc file_locks.cc
    gpu_models.cc gpu_state.cc hook.cc lasting.cc links.cc machine.cc machine_meddling.cc machine_slices.cc mig.cc nic.cc nvidia_driver.cc
    profiles.cc simulated_kernel.cc subnet.cc sysfs_tree.cc transaction.cc vgpu.cc virtual_devices.cc
  PUBLIC gpupart_base gpupart_sim_description gpupart_topology)
target_sources(gpupart_sim PRIVATE health.cc)
target_include_directories(gpupart_sim PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Defines gpupart_sim_NAME, which is built as libFILE.so.1 with no other names. Any further
# arguments are more sources.
function(gpupart_stand_in name file)
  set(target gpupart_sim_${name})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/stand_in_exports.map)
  add_library(${target} SHARED ${name}_library.cc ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${GPUPART_PRIVATE_DIR}/sim
    LINK_DEPENDS ${exports})
  target_link_libraries(${target} PRIVATE gpupart_sim)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  gpupart_shipped(${target})
  gpupart_needs_carried(${target} ..)
  install(TARGETS ${target} LIBRARY DESTINATION ${GPUPART_PRIVATE_DIR}/sim)
endfunction()
gpupart_stand_in(nvfm nvfm)
gpupart_stand_in(nvml nvidia-ml nvml_mig_library.cc nvml_vgpu_library.cc)

# What gpupartd and its helpers load for --simulate.
add_library(gpupart_sim_library MODULE daemon_library.cc)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/daemon_exports.map)
set_target_properties(gpupart_sim_library PROPERTIES OUTPUT_NAME gpupart-sim LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${GPUPART_PRIVATE_DIR}/sim)
target_link_libraries(gpupart_sim_library PRIVATE gpupart_sim)
target_link_options(gpupart_sim_library PRIVATE LINKER:--version-script=${exports})
gpupart_shipped(gpupart_sim_library)
gpupart_needs_carried(gpupart_sim_library ..)
install(TARGETS gpupart_sim_library LIBRARY DESTINATION ${GPUPART_PRIVATE_DIR}/sim)

add_executable(gpupart-sim main.cc)
target_link_libraries(gpupart-sim PRIVATE gpupart_commit gpupart_sim CLI11::CLI11)
# CLI11 is slow to optimise, and nothing in this file is hot.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
gpupart_shipped(gpupart-sim)
install(TARGETS gpupart-sim)
