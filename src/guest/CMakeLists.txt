find_package(EXPAT REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS selfcheck.sh enable-services.sh)
file(READ selfcheck.sh selfcheck)
file(READ enable-services.sh enable_services)
file(CONFIGURE OUTPUT embedded_scripts.inc @ONLY CONTENT [[
constexpr char kSelfCheckScript[] = R"sh(@selfcheck@)sh";
constexpr char kEnableServicesScript[] = R"sh(@enable_services@)sh";
]])

gpupart_module(guest
  SOURCES cdi.cc characters.cc cloud_init.cc domain.cc domain_address_space.cc domain_metadata.cc
    domain_numa.cc domain_pci.cc domain_retarget.cc domain_use.cc layout.cc microvm.cc nccl.cc
    sizing.cc xml.cc
  PUBLIC gpupart_topology
  PRIVATE EXPAT::EXPAT nlohmann_json::nlohmann_json bundled::pugixml)
target_include_directories(gpupart_guest PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Debian 13's Expat deprecates a function whose successor the older systems lack.
target_compile_options(gpupart_guest PRIVATE -Wno-deprecated-declarations)
