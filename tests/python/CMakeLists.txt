# Debian's own interpreter is the one that sees Debian's packages.
add_test(NAME python.client
  COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/client_test.py $<TARGET_FILE:gpupartd>)
set_tests_properties(python.client PROPERTIES LABELS daemon SKIP_RETURN_CODE 77 TIMEOUT 600)
