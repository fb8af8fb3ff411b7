gpupart_test(recovery SOURCES pollers_test.cc recovery_test.cc LIBRARIES gpupart_core rapidcheck)
gpupart_test(lifecycle SOURCES concurrency_test.cc stored_enums_test.cc
  LIBRARIES gpupart_daemon gpupart_sim NEEDS gpupartd)
add_subdirectory(toy)
