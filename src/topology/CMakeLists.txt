gpupart_module(topology SOURCES blockers.cc device.cc topology.cc PUBLIC gpupart_base)
