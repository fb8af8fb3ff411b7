find_package(CURL REQUIRED)

gpupart_module(http SOURCES client.cc PUBLIC gpupart_base PRIVATE CURL::libcurl)
