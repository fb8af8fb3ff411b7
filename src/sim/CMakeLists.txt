gpupart_module(sim_description
  SOURCES description_formatter.cc description_keys.cc description_parser.cc
  PUBLIC gpupart_base)
