# Only the headers: the library is loaded when it is first used.
find_package(CURL REQUIRED)

gpupart_module(http SOURCES client.cc PUBLIC gpupart_base PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(gpupart_http SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
