gpupart_module(topology SOURCES blockers.cc device.cc network.cc topology.cc PUBLIC gpupart_base)
