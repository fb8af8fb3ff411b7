gpupart_module(daemon
  SOURCES assembly.cc command_line.cc config.cc config_hand_over.cc config_network.cc daemon.cc
    preflight.cc reloader.cc settings.cc watching.cc
  PUBLIC gpupart_api gpupart_config gpupart_log gpupart_subnet
  PRIVATE gpupart_commit CLI11::CLI11 PkgConfig::SYSTEMD)
# The simulator's library has its own copy of `base`, which must count failed looks in these.
set(shared_counters LINKER:--export-dynamic-symbol=gpupart_failed_look*)
target_link_options(gpupart_daemon INTERFACE ${shared_counters})

# Nothing in the helper refers to the calls that it serves: they register themselves.
add_executable(gpupart-helper helper_main.cc)
target_link_libraries(gpupart-helper PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gpupart_resources>)
target_link_options(gpupart-helper PRIVATE ${shared_counters})
set_target_properties(gpupart-helper PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${GPUPART_PRIVATE_DIR})

add_executable(gpupartd main.cc)
target_link_libraries(gpupartd PRIVATE gpupart_daemon)
add_dependencies(gpupartd gpupart-helper gpupart_sim_library gpupart_sim_nvfm gpupart_sim_nvml)
if(GPUPART_SANITIZE)
  # A sanitizer looks up the XDR functions at start-up, before libvirt is loaded and brings them.
  target_link_options(gpupartd PRIVATE
    LINKER:--push-state,--no-as-needed,-l:libtirpc.so.3,--pop-state)
endif()
# CLI11's templates are slow to optimise. At -O0, though, the linker would give the whole daemon this
# file's copies of std::string's functions.
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -O1)

gpupart_shipped(gpupartd gpupart-helper)
gpupart_needs_carried(gpupartd ../${GPUPART_PRIVATE_DIR})
install(TARGETS gpupartd)
install(TARGETS gpupart-helper DESTINATION ${GPUPART_PRIVATE_DIR})
