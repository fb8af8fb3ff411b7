find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Optimising tests would double the build time and gain nothing.
add_compile_options(-O0)
# GoogleTest's assertions expand to if-else, so one under a plain "if" looks ambiguous.
add_compile_options(-Wno-dangling-else)

set(GPUPART_REFERENCE_DATA ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
  "Folder with captures of real machines; tests that need it are skipped without it")

add_subdirectory(support)
add_subdirectory(base)
add_subdirectory(allocator)
add_subdirectory(store)
add_subdirectory(core)
add_subdirectory(resources)
add_subdirectory(daemon)
add_subdirectory(faults)
add_subdirectory(hand_over)
add_subdirectory(cli)
add_subdirectory(guest)
add_subdirectory(sim)
add_subdirectory(network)
add_subdirectory(health)
add_subdirectory(metrics)
add_subdirectory(dashboard)
add_subdirectory(fit)
add_subdirectory(fleet)
add_subdirectory(sidecar)
add_subdirectory(conformance)
add_subdirectory(install)
add_subdirectory(lab)
