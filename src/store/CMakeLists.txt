gpupart_module(store
  SOURCES codec.cc database.cc records.cc schema.cc store.cc
  PUBLIC gpupart_allocator
  PRIVATE gpupart_log SQLite::SQLite3 nlohmann_json::nlohmann_json)
