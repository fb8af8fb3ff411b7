gpupart_module(cli
  SOURCES
    allocation_commands.cc allocation_view.cc arguments.cc command_line.cc command_words.cc
    completion.cc console.cc device_commands.cc domain_commands.cc drain_command.cc
    events_command.cc every_host.cc group_placement.cc history_commands.cc hook_commands.cc
    host_commands.cc hosts_file.cc json.cc man_page.cc placement.cc pseudonyms.cc
    qualify_command.cc requests.cc session.cc snapshot.cc support_bundle_command.cc survey.cc
    table.cc topology_view.cc wording.cc
  PUBLIC gpupart_client nlohmann_json::nlohmann_json
  PRIVATE gpupart_commit gpupart_config gpupart_sim_description CLI11::CLI11 PkgConfig::ARCHIVE)
# The client only waits for the daemon, so optimising it would cost build time and gain nothing.
target_compile_options(gpupart_cli PRIVATE -O0)

add_executable(gpupartctl main.cc)
target_link_libraries(gpupartctl PRIVATE gpupart_cli)

add_executable(gpupart-dashboard dashboard_main.cc)
target_link_libraries(gpupart-dashboard PRIVATE gpupart_cli gpupart_dashboard)
set_target_properties(gpupart-dashboard PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${GPUPART_PRIVATE_DIR})
add_dependencies(gpupartctl gpupart-dashboard)

# The program writes its own man page and completions, so they cannot go stale.
set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(TARGET gpupartctl POST_BUILD
  COMMAND gpupartctl man-page > ${out}/gpupartctl.1
  COMMAND gpupartctl completion bash > ${out}/gpupartctl.bash
  COMMAND gpupartctl completion zsh > ${out}/_gpupartctl
  COMMAND gpupartctl completion fish > ${out}/gpupartctl.fish
  BYPRODUCTS gpupartctl.1 gpupartctl.bash _gpupartctl gpupartctl.fish VERBATIM)

gpupart_shipped(gpupartctl gpupart-dashboard)
gpupart_needs_carried(gpupart-dashboard .)
install(TARGETS gpupartctl)
install(TARGETS gpupart-dashboard DESTINATION ${GPUPART_PRIVATE_DIR})
install(FILES ${out}/gpupartctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${out}/gpupartctl.bash RENAME gpupartctl
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${out}/_gpupartctl DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
install(FILES ${out}/gpupartctl.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
