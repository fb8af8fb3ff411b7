find_library(CIVETWEB civetweb REQUIRED)

file(GLOB page CONFIGURE_DEPENDS page/*.html page/*.css page/*.js page/*.svg)
set(assets ${CMAKE_CURRENT_BINARY_DIR}/assets.cc)
add_custom_command(OUTPUT ${assets}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page}" -DOUTPUT=${assets}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS ${page} Embed.cmake VERBATIM)

gpupart_module(dashboard
  SOURCES answers.cc dashboard.cc host_watch.cc utilisation.cc web_server.cc ${assets}
  PUBLIC gpupart_base
  PRIVATE gpupart_http gpupart_proto ${CIVETWEB} nlohmann_json::nlohmann_json)
target_include_directories(gpupart_dashboard PRIVATE .)
