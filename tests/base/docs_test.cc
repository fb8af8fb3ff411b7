// Keeps the lists of stable words in the manual whole.

#include <absl/strings/match.h>

#include <algorithm>
#include <regex>

#include "gpupart/base/files.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;

// Expects each match of `pattern` in the source files to appear in backquotes on one of the pages.
void ExpectDocumented(const std::vector<std::string>& sources, const std::string& pattern,
                      const std::vector<std::string>& pages) {
  std::string code;
  std::string manual;
  for (const std::string& source : sources) code += ReadFile(SourcePath(source)).value();
  for (const std::string& page : pages) manual += ReadFile(SourcePath(page)).value();
  const std::regex word(pattern);
  int words = 0;
  for (std::sregex_iterator match(code.begin(), code.end(), word), end; match != end;
       ++match, ++words) {
    EXPECT_NE(manual.find(match->str(1) + "`"), std::string::npos) << match->str(1);
  }
  EXPECT_GT(words, 5);
}

TEST(Docs, ListEveryErrorReasonUnderItsCode) {
  const std::string manual = ReadFile(SourcePath("docs/api.md")).value();
  for (const Reason reason : AllReasons()) {
    const std::string code = absl::StatusCodeToString(MakeError(reason, "").code());
    EXPECT_THAT(manual, HasSubstr(absl::StrCat("| `", ReasonName(reason), "` | `", code, "` |")));
  }
}

TEST(Docs, ListEveryConditionEventCheckRpcAndConfigKey) {
  std::vector<std::string> reports = SourcesUnder("include");
  std::ranges::copy(SourcesUnder("src/host"), std::back_inserter(reports));
  std::erase_if(reports, [](const std::string& path) {
    const std::string code = ReadFile(SourcePath(path)).value();
    return !absl::StrContains(code, "namespace event") &&
           !absl::StrContains(code, "namespace condition");
  });
  ExpectDocumented(reports, R"re(\[\] = "([A-Z_]+)")re", {"docs/api.md"});
  ExpectDocumented({"proto/gpupart/v1/host_service.proto"}, R"re(rpc (\w+))re", {"docs/api.md"});
  ExpectDocumented({"src/host/checks/checks.cc"}, R"re(add\("(\w+)")re", {"docs/api.md"});
  ExpectDocumented({"src/host/checks/network_checks.cc"}, R"re("(\w+)", HostCheck)re",
                   {"docs/api.md"});
  const std::string key = R"re(\{"(?!aer")(\w+)",\s+[^"\s])re";
  ExpectDocumented({"src/daemon/config_network.cc"}, key,
                   {"docs/network.md", "docs/subnet-managers.md"});
  ExpectDocumented({"src/daemon/config.cc"}, key, {"docs/configuration.md", "docs/health.md"});
}

}  // namespace
}  // namespace gpupart::testing
