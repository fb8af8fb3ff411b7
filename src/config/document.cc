#include "gpupart/config/document.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"

namespace gpupart::config {
namespace {

constexpr int kMaxDepth = 16;
constexpr size_t kMaxDetailBytes = 200;

// The library's messages read "[json.exception...] parse error at line 1, column 2: <detail>".
std::string ExplainSyntax(const std::string& text, const std::string& message) {
  if (absl::StrContains(text, '\0') || absl::StrContains(message, "ill-formed UTF-8"))
    return "the file is not UTF-8 text; save it as UTF-8";
  const size_t dash = message.find(" - ");
  const std::string detail =
      Printable(message.substr(dash == std::string::npos ? 0 : dash + 3, kMaxDetailBytes));
  const char* hint =
      absl::StrContains(detail, "unexpected '}'") || absl::StrContains(detail, "unexpected ']'")
          ? "JSON allows no comma after the last item"
      : absl::StrContains(detail, "#'") ? "comments start with //"
      : absl::StrContains(detail, "end of input") || absl::StrContains(detail, "empty input")
          ? "the file ends early; it must hold at least {}"
          : "the file must be JSON, with text in \"quotes\"";
  return absl::StrCat(detail, " (", hint, ")");
}

}  // namespace

absl::StatusOr<Document> Document::Parse(const std::string& text, const std::string& file) {
  Document document{file};
  std::istringstream input(text);
  auto count_lines = [&, counted = text.begin(), lines = 1]() mutable {
    const std::streamoff next = input.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    const auto now = text.begin() + std::max<std::streamoff>(next - 1, 0);
    return lines += static_cast<int>(std::count(std::exchange(counted, now), now, '\n'));
  };
  std::array<int, kMaxDepth + 1> open{};
  int last_id = 0;
  // It keeps no value, because the library's filtering of those that are kept takes quadratic time.
  const auto note_keys = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (event == Json::parse_event_t::key) {
      const auto [key, added] = document.keys.try_emplace(
          {open[depth - 1], parsed.get<std::string>()}, Key{++last_id, count_lines()});
      if (!added)
        throw std::invalid_argument(absl::StrCat(Quote(key->first.second),
                                                 " was already given on line ", key->second.line,
                                                 "; keep one"));
    } else if (event == Json::parse_event_t::object_start ||
               event == Json::parse_event_t::array_start) {
      if (depth >= kMaxDepth)
        throw std::invalid_argument(absl::StrCat("nested more than ", kMaxDepth, " deep"));
      open[depth] = last_id++;
    }
    return false;
  };
  std::string problem;
  try {
    document.root =
        Json::parse(input, note_keys, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    document.root = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    return document;
  } catch (const std::invalid_argument& refusal) {
    problem = refusal.what();
  } catch (const Json::exception& error) {
    problem = ExplainSyntax(text, error.what());
  }
  return Error(Reason::kBadConfiguration, file, ":", count_lines(), ": ", problem);
}

}  // namespace gpupart::config
