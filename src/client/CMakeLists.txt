gpupart_module(client SOURCES connection.cc endpoint.cc errors.cc PUBLIC gpupart_base gpupart_proto)
# It only waits for the daemon, so optimising it would cost build time and gain nothing.
target_compile_options(gpupart_client PRIVATE -O0)
