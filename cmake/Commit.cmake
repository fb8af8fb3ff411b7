# Run at each build. Writes the source's commit to OUTPUT as two macros, if it has changed.

# "git archive" fills this file in.
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/archived-commit.txt commit)
set(changes "")
if(commit MATCHES "Format")
  set(commit "")
  # Without this, a copy of the source would take the commit of any repository that it lies in.
  if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../.git)
    set(git git --no-optional-locks -C ${CMAKE_CURRENT_LIST_DIR})
    execute_process(COMMAND ${git} log -1 --no-show-signature "--format=%H %ct" OUTPUT_VARIABLE commit)
    execute_process(COMMAND ${git} status --porcelain --untracked-files=no OUTPUT_VARIABLE changes)
  endif()
endif()

set(hash unknown)
set(time 0)
if(commit MATCHES "^([0-9a-f]+) ([0-9]+)")
  set(hash ${CMAKE_MATCH_1})
  set(time ${CMAKE_MATCH_2})
  if(changes)
    string(APPEND hash -modified)
  endif()
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT
  "#define GPUPART_COMMIT \"${hash}\"\n#define GPUPART_COMMIT_TIME ${time}\n")
