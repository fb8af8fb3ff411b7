find_package(pugixml REQUIRED)

gpupart_test(guest LABEL guest
  SOURCES domain_test.cc formats_test.cc hosts.cc in_guest_test.cc real_libvirt_test.cc slice_test.cc
  LIBRARIES gpupart_guest gpupart_backend gpupart_sim nlohmann_json::nlohmann_json
    pugixml::pugixml)
