set(out ${CMAKE_CURRENT_BINARY_DIR})
generate_proto(${PROJECT_SOURCE_DIR}/proto kubelet/dra GRPC)
generate_proto(${PROJECT_SOURCE_DIR}/proto kubelet/health GRPC)
generate_proto(${PROJECT_SOURCE_DIR}/proto kubelet/registration GRPC)
add_library(gpupart_kubelet_proto STATIC ${generated})
target_include_directories(gpupart_kubelet_proto SYSTEM PUBLIC ${out})
target_link_libraries(gpupart_kubelet_proto PUBLIC bundled::grpc)
target_compile_options(gpupart_kubelet_proto PRIVATE -w -O0)

gpupart_module(dra
  SOURCES api_client.cc claim.cc claim_files.cc driver.cc health_service.cc host_layout.cc names.cc
    offer.cc packing.cc plugin.cc pool.cc publisher.cc slice_counters.cc
  PUBLIC gpupart_client gpupart_kubelet_proto nlohmann_json::nlohmann_json
  PRIVATE gpupart_log gpupart_topology gpupart_http)

add_executable(gpupart-dra main.cc)
target_link_libraries(gpupart-dra PRIVATE gpupart_commit gpupart_dra CLI11::CLI11)

# The driver only waits for others, so optimising it would cost build time and gain nothing.
target_compile_options(gpupart_dra PRIVATE -O0)
target_compile_options(gpupart-dra PRIVATE -O0)

gpupart_shipped(gpupart-dra)
install(TARGETS gpupart-dra)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/gpupart-dra.8
  DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
