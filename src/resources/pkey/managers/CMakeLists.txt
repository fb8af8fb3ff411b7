set(out ${CMAKE_CURRENT_BINARY_DIR})
set(generated)
generate_proto(${PROJECT_SOURCE_DIR}/proto gpupart/subnet/v1/partition_service GRPC)
add_library(gpupart_subnet_proto STATIC ${generated})
target_include_directories(gpupart_subnet_proto SYSTEM PUBLIC ${out})
target_link_libraries(gpupart_subnet_proto PUBLIC bundled::grpc)
target_compile_options(gpupart_subnet_proto PRIVATE -w -O1)

gpupart_module(subnet
  SOURCES opensm_client.cc subnet_manager.cc ufm.cc ufm_session.cc
  PUBLIC gpupart_config gpupart_topology
  PRIVATE gpupart_subnet_proto gpupart_http nlohmann_json::nlohmann_json)
