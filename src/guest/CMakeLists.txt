find_package(EXPAT REQUIRED)

foreach(name agent enable-services install-pinned selfcheck)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/${name}.sh)
  file(READ scripts/${name}.sh ${name})
endforeach()
file(CONFIGURE OUTPUT embedded_scripts.inc @ONLY CONTENT [[
constexpr char kAgentScript[] = R"sh(@agent@)sh";
constexpr char kEnableServicesScript[] = R"sh(@enable-services@)sh";
constexpr char kInstallPinnedScript[] = R"sh(@install-pinned@)sh";
constexpr char kSelfCheckScript[] = R"sh(@selfcheck@)sh";
]])

gpupart_module(guest
  SOURCES cdi.cc characters.cc cloud_hypervisor.cc cloud_init.cc domain.cc domain_address_space.cc
    domain_command_line.cc domain_extras.cc domain_metadata.cc domain_numa.cc domain_pci.cc
    domain_placement.cc domain_retarget.cc domain_use.cc guest_files.cc id_set.cc layout.cc
    microvm.cc nccl.cc placement.cc qemu.cc sizing.cc xml.cc
  PUBLIC gpupart_topology
  PRIVATE EXPAT::EXPAT nlohmann_json::nlohmann_json bundled::pugixml)
target_include_directories(gpupart_guest PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Debian 13's Expat deprecates a function whose successor the older systems lack.
target_compile_options(gpupart_guest PRIVATE -Wno-deprecated-declarations)
