find_package(ZLIB REQUIRED)

gpupart_module(store SOURCES database.cc journal.cc schema.cc store.cc
  PUBLIC gpupart_base gpupart_wire PRIVATE gpupart_log bundled::sqlite ZLIB::ZLIB)
