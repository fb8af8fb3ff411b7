#include <gtest/gtest.h>

#include <cstdlib>
#include <regex>

#include "gpupart/base/files.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

TEST(NvmlHeader, AgreesWithOurDeclarations) {
  const char* header = getenv("GPUPART_NVML_HEADER");
  if (header == nullptr)
    GTEST_SKIP() << "set GPUPART_NVML_HEADER to the nvml.h of conda-forge's cuda-nvml-dev";

  // Taken from our header, so that no function can be left out.
  const std::string ours =
      ReadFile(SourcePath("include/gpupart/resources/nvidia/nvml_abi.h")).value();
  const std::regex declaration(R"(\nCode (nvml\w+)\()");
  std::string source =
      absl::StrCat("#define REAL_HEADER \"", header, "\"\n#include \"nvml_comparison.inc\"\n");
  int functions = 0;
  for (std::sregex_iterator at(ours.begin(), ours.end(), declaration), end; at != end;
       ++at, ++functions) {
    absl::StrAppend(&source, "SAME_FUNCTION(", at->str(1), ");\n");
  }
  ASSERT_GT(functions, 40);

  const TempDir dir;
  const Finished compiled =
      RunProgram({COMPILER, "-std=c++20", "-fsyntax-only", "-w", "-I" + SourcePath("include"),
                  "-I" + SourcePath("tests/resources/slice"), dir.Write("check.cc", source)});
  EXPECT_EQ(compiled.exit_code, 0) << compiled.err;
}

}  // namespace
}  // namespace gpupart::testing
