# Lowest first: a module uses only those above it in this list.
add_subdirectory(base)
add_subdirectory(topology)
add_subdirectory(allocator)
add_subdirectory(store)
add_subdirectory(backend)
add_subdirectory(lifecycle)
add_subdirectory(sim)
add_subdirectory(cli)
