# What is installed besides the programs. Nothing goes to /etc, where it would replace an operator's
# edits; only the .deb and the .rpm write there.

install(CODE "
  set(source [[${PROJECT_SOURCE_DIR}]])
  set(bindir [[${CMAKE_INSTALL_BINDIR}]])
  set(datadir [[${CMAKE_INSTALL_DATADIR}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/InstallWithPrefix.cmake]])")
install(FILES config/config.json DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/manual PATTERN man EXCLUDE)
install(DIRECTORY proto/gpupart DESTINATION ${CMAKE_INSTALL_DATADIR}/gpupart/proto)
install(FILES docs/man/gpupartd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES docs/man/gpupart-sim.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
