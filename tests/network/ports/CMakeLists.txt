gpupart_test(ports SOURCES ports_test.cc LIBRARIES gpupart_resources gpupart_sim LABEL network)
