add_custom_target(gpupart_generated)

set(out ${CMAKE_CURRENT_BINARY_DIR})
set(generated)

# Generates C++ for NAME.proto, which lies under the import root ROOT.
function(generate_proto root name)
  cmake_parse_arguments(ARG "GRPC" "" "" ${ARGN})
  set(files ${out}/${name}.pb.cc ${out}/${name}.pb.h)
  set(flags --cpp_out=${out})
  if(ARG_GRPC)
    list(APPEND files ${out}/${name}.grpc.pb.cc ${out}/${name}.grpc.pb.h)
    list(APPEND flags --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  add_custom_command(OUTPUT ${files}
    COMMAND protobuf::protoc -I ${root} -I ${Protobuf_INCLUDE_DIR} ${flags} ${root}/${name}.proto
    DEPENDS ${root}/${name}.proto VERBATIM)
  # protoc gives the file-local tables of every file the same names.
  set_source_files_properties(${out}/${name}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Listed under one target, for tools that need the headers without a build.
  string(MAKE_C_IDENTIFIER "generate_${name}" target)
  add_custom_target(${target} DEPENDS ${files})
  add_dependencies(gpupart_generated ${target})
  set(generated ${generated} ${files} PARENT_SCOPE)
endfunction()

generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/allocation)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/health)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/history)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/host)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/network)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/topology)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} gpupart/v1/host_service GRPC)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} google/rpc/error_details)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} google/rpc/status)
generate_proto(${CMAKE_CURRENT_SOURCE_DIR} grpc/health/v1/health GRPC)

add_library(gpupart_proto STATIC ${generated})
target_include_directories(gpupart_proto SYSTEM PUBLIC ${out})
target_link_libraries(gpupart_proto PUBLIC bundled::grpc)
target_compile_options(gpupart_proto PRIVATE -w -O1)
