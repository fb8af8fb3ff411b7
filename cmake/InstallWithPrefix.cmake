# Run at install time, since only then is the prefix known. Takes `source`, `bindir` and `datadir`.

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
cmake_path(APPEND prefix "${bindir}" OUTPUT_VARIABLE programs)

macro(install_text path text)
  cmake_path(APPEND prefix "${path}" OUTPUT_VARIABLE file)
  message(STATUS "Installing: $ENV{DESTDIR}${file}")
  cmake_path(GET file PARENT_PATH folder)
  file(INSTALL DESTINATION "${folder}" TYPE DIRECTORY FILES "" MESSAGE_NEVER)
  file(WRITE "$ENV{DESTDIR}${file}" "${${text}}")
  file(CHMOD "$ENV{DESTDIR}${file}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ ${ARGN})
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${file}")
endmacro()

foreach(program gpupartd gpupart-opensm)
  string(REPLACE "%" "%%" PROGRAM "${programs}/${program}")
  file(READ "${source}/systemd/${program}.service.in" unit)
  string(CONFIGURE "${unit}" unit @ONLY)
  install_text(lib/systemd/system/${program}.service unit)
endforeach()

file(READ "${source}/config/libvirt/gpupart" hook)
string(REPLACE "'" "'\\''" quoted "${programs}")
string(REPLACE "\ninstalled_in=\n" "\ninstalled_in='${quoted}'\n" hook "${hook}")
install_text("${datadir}/gpupart/libvirt/gpupart" hook OWNER_EXECUTE GROUP_EXECUTE WORLD_EXECUTE)
