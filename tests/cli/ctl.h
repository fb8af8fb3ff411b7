#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {

using Words = std::vector<std::string>;

// The command line that runs the built gpupartctl against `address`.
inline Words CtlCommand(const std::string& address, const Words& arguments) {
  Words argv = {BuildPath("bin/gpupartctl"), "--address", address};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

// In the C locale, so that trees are drawn alike everywhere.
inline Finished RunCtl(const std::string& address, const Words& arguments) {
  Words argv = CtlCommand(address, arguments);
  argv.insert(argv.begin(), {"env", "LC_ALL=C"});
  return RunProgram(argv);
}

inline void PrintTo(const Finished& finished, std::ostream* out) {
  *out << "exit code " << finished.exit_code << "\nstdout:\n"
       << finished.out << "stderr:\n"
       << finished.err;
}

// Exits with `code`, and has `text` on standard output.
inline ::testing::Matcher<Finished> Prints(const std::string& text, int code = 0) {
  return ::testing::AllOf(::testing::Field("exit_code", &Finished::exit_code, code),
                          ::testing::Field("out", &Finished::out, ::testing::HasSubstr(text)));
}

// Exits with 0, and has a match of this extended regular expression on standard output.
inline ::testing::Matcher<Finished> PrintsMatch(const std::string& pattern) {
  return ::testing::AllOf(
      ::testing::Field("exit_code", &Finished::exit_code, 0),
      ::testing::Field("out", &Finished::out, ::testing::ContainsRegex(pattern)));
}

// Exits with `code`, and has `text` on standard error and nothing on standard output.
inline ::testing::Matcher<Finished> Refuses(int code, const std::string& text) {
  return ::testing::AllOf(::testing::Field("exit_code", &Finished::exit_code, code),
                          ::testing::Field("out", &Finished::out, ""),
                          ::testing::Field("err", &Finished::err, ::testing::HasSubstr(text)));
}

// Wait until a running program has written `text`.
[[nodiscard]] inline bool EventuallyPrints(const Process& process, const std::string& text) {
  return Eventually([&] { return process.Stdout().find(text) != std::string::npos; });
}
[[nodiscard]] inline bool EventuallyNotes(const Process& process, const std::string& text) {
  return Eventually([&] { return process.Stderr().find(text) != std::string::npos; });
}

}  // namespace gpupart::testing
