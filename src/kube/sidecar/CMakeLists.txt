set(out ${CMAKE_CURRENT_BINARY_DIR})
set(generated)
generate_proto(${PROJECT_SOURCE_DIR}/proto kubevirt/hooks/callbacks GRPC)
generate_proto(${PROJECT_SOURCE_DIR}/proto kubevirt/hooks/info GRPC)
generate_proto(${PROJECT_SOURCE_DIR}/proto kubevirt/hooks/plugin GRPC)
add_library(gpupart_kubevirt_proto STATIC ${generated})
target_include_directories(gpupart_kubevirt_proto SYSTEM PUBLIC ${out})
target_link_libraries(gpupart_kubevirt_proto PUBLIC bundled::grpc)

add_executable(gpupart-kubevirt-hook hook_server.cc main.cc)
target_link_libraries(gpupart-kubevirt-hook PRIVATE
  gpupart_commit gpupart_discovery gpupart_guest gpupart_kubevirt_proto gpupart_log CLI11::CLI11)

# It serves a handful of calls in its life, so optimising would cost build time and gain nothing.
target_compile_options(gpupart_kubevirt_proto PRIVATE -w -O0)
target_compile_options(gpupart-kubevirt-hook PRIVATE -O0)

gpupart_shipped(gpupart-kubevirt-hook)
install(TARGETS gpupart-kubevirt-hook)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/gpupart-kubevirt-hook.1
  DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
