pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-pull)
target_sources(gpupart_api PRIVATE exposition.cc gauges.cc latencies.cc)
target_link_libraries(gpupart_api PRIVATE PkgConfig::PROMETHEUS)

install(FILES
    ${PROJECT_SOURCE_DIR}/config/prometheus/alertmanager.yml
    ${PROJECT_SOURCE_DIR}/config/prometheus/alerts.yml
    ${PROJECT_SOURCE_DIR}/config/prometheus/grafana-dashboard.json
    ${PROJECT_SOURCE_DIR}/config/prometheus/prometheus.yml
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples/prometheus)
