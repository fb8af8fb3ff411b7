add_test(NAME manual.commands
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-pages ${PROJECT_BINARY_DIR})
set_tests_properties(manual.commands PROPERTIES LABELS daemon TIMEOUT 600 SKIP_RETURN_CODE 77)
