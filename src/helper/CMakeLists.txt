gpupart_module(helper SOURCES helpers.cc locks.cc process.cc
  PUBLIC gpupart_base gpupart_wire PRIVATE gpupart_log)
