# Compiler, linker and layout settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
# Line tables give usable backtraces at a fraction of the build time of full debug information.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -g1 -DNDEBUG")

# Most of a file's compile time goes on the library headers that all files share, so a module's
# files are compiled several at a time. File-local names must therefore differ within a module.
option(CMAKE_UNITY_BUILD "Compile several files of a module as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

# GCC 12 reports false overlaps and uninitialised reads inside std::string and std::optional.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>" -fstack-protector-strong)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(LINKER:--as-needed LINKER:-z,relro,-z,now)
if(GPUPART_WERROR)
  add_compile_options(-Werror)
endif()
if(GPUPART_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O0 -g1 -DNDEBUG")
  # The check of vptrs needs a pipe, and takes the lack of descriptors in some tests for an error.
  add_compile_options(-fsanitize=${GPUPART_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GPUPART_SANITIZE})
endif()
if(GPUPART_SANITIZE STREQUAL thread)
  # With this macro, protobuf's headers add members to its maps that Debian's library lacks.
  add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
endif()

# The build tree is laid out like an installation, so programs find their private files at
# ../lib/gpupart in both.
set(GPUPART_PRIVATE_DIR lib/gpupart)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
