# Run by CPack on the staged files. Debian wants manual pages compressed.

file(GLOB pages "${CPACK_TEMPORARY_DIRECTORY}/usr/share/man/man*/*")
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
