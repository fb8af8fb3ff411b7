find_package(OpenSSL REQUIRED)

gpupart_module(config SOURCES credentials.cc document.cc reader.cc
  PUBLIC gpupart_topology nlohmann_json::nlohmann_json PRIVATE OpenSSL::Crypto)
