#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include <ctime>

#include "gpupart/base/commit.h"
#include "gpupart/base/files.h"
#include "gpupart/base/json.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/json.h"
#include "gpupart/cli/pseudonyms.h"
#include "gpupart/cli/session.h"
#include "gpupart/cli/snapshot.h"

namespace gpupart::cli {
namespace {

// A host in trouble fails some calls, and the rest of the bundle is wanted all the more.
class Bundle {
 public:
  explicit Bundle(Session& session) : session_(session) {}

  void Collect() {
    Ask("host.json", v1::GetHostRequest());
    Ask("checks.json", v1::CheckHostRequest());
    Ask("devices-and-health.json", v1::GetTopologyRequest());
    Ask("partitions.json", v1::ListPartitionsRequest());
    const auto all = Ask("allocations.json", v1::ListAllocationsRequest());
    for (const v1::Allocation& allocation : all.allocations()) tenants_.Add(allocation.tenant());
    snapshot_ = TakeSnapshot(session_);
    Note("snapshot.pci", snapshot_.status());
    Note("events.json", CollectEvents());
    Note("config.json and gpupartd.log", CollectDiagnostics());
  }

  const std::vector<std::string>& gaps() const { return gaps_; }

  // By name.
  std::map<std::string, std::string> Files(bool keep_tenant_names) const {
    const Pseudonyms nobody;
    const Pseudonyms& names = keep_tenant_names ? nobody : tenants_;
    std::map<std::string, std::string> files = {{"client-version.txt", VersionAndCommit() + "\n"}};
    if (snapshot_.ok()) files["snapshot.pci"] = snapshot_->text;
    for (const auto& [name, document] : documents_) {
      files[name] =
          Renamed(document, names).dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
    }
    for (const std::string& line : log_) files["gpupartd.log"] += names.Apply(line) + "\n";
    for (const std::string& gap : gaps_) files["missing.txt"] += names.Apply(gap) + "\n";
    return files;
  }

 private:
  static Json AsJson(const google::protobuf::Message& message) {
    return Json::parse(MessageJson(message).value_or("null"));
  }

  // They can hold anything that a control plane knows of its customers.
  static Json WithoutValues(Json labels) {
    for (Json& value : labels) value = "(removed)";
    return labels;
  }

  // Only the keys of the config's "tenants" are names.
  static Json Renamed(const Json& value, const Pseudonyms& names, bool keys_are_names = false) {
    if (value.is_string()) return names.Apply(value.get<std::string>());
    Json copy = value.is_object() ? Json::object() : value.is_array() ? Json::array() : value;
    if (value.is_array()) {
      for (const Json& each : value) copy.push_back(Renamed(each, names));
    } else if (value.is_object()) {
      for (const auto& [key, member] : value.items()) {
        copy[keys_are_names ? names.Apply(key) : key] =
            key == "labels" ? WithoutValues(member) : Renamed(member, names, key == "tenants");
      }
    }
    return copy;
  }

  void Note(const std::string& file, const absl::Status& status) {
    if (!status.ok()) gaps_.push_back(absl::StrCat(file, ": ", Printable(status.message())));
  }

  template <typename Request>
  ResponseTo<Request> Ask(const std::string& file, const Request& request) {
    const auto response = session_.Read(request);
    Note(file, response.status());
    if (response.ok()) documents_[file] = AsJson(*response);
    return response.value_or(ResponseTo<Request>());
  }

  absl::Status CollectEvents() {
    v1::WatchEventsRequest request;
    request.set_after_sequence(0);
    request.set_stop_at_end(true);
    Json& events = documents_["events.json"] = Json::array();
    return session_.WatchEvents(request, [&](const v1::WatchEventsResponse& response) {
      tenants_.AddQuotedIn(response.event().message());
      tenants_.Add(response.event().tenant());
      events.push_back(AsJson(response.event()));
      return absl::OkStatus();
    });
  }

  absl::Status CollectDiagnostics() {
    ASSIGN_OR_RETURN(const auto diagnostics, session_.Read(v1::GetDiagnosticsRequest()));
    Json config = Json::parse(diagnostics.config(), nullptr, /*allow_exceptions=*/false);
    if (const Json::json_pointer tenants("/network/tenants"); config.contains(tenants)) {
      for (const auto& entry : config.at(tenants).items()) tenants_.Add(entry.key());
    }
    documents_["config.json"] = std::move(config);
    log_.assign(diagnostics.log_lines().begin(), diagnostics.log_lines().end());
    for (const std::string& line : log_) tenants_.AddQuotedIn(line);
    return absl::OkStatus();
  }

  Session& session_;
  Pseudonyms tenants_;
  std::map<std::string, Json> documents_;
  absl::StatusOr<Snapshot> snapshot_;
  std::vector<std::string> log_;
  std::vector<std::string> gaps_;
};

absl::Status WriteArchive(const std::string& path,
                          const std::map<std::string, std::string>& files) {
  const absl::StatusOr<UniqueFd> fd = OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (!fd.ok()) return FileError(fd.status().message());
  const std::unique_ptr<archive, decltype(&archive_write_free)> tar(archive_write_new(),
                                                                    archive_write_free);
  archive_write_add_filter_gzip(tar.get());
  archive_write_set_format_ustar(tar.get());
  bool written = archive_write_open_fd(tar.get(), fd->get()) == ARCHIVE_OK;
  for (const auto& [name, content] : files) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), ("gpupart-support/" + name).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), std::ssize(content));
    archive_entry_set_mtime(entry.get(), time(nullptr), 0);
    written = written && archive_write_header(tar.get(), entry.get()) == ARCHIVE_OK &&
              archive_write_data(tar.get(), content.data(), content.size()) == std::ssize(content);
  }
  if (written && archive_write_close(tar.get()) == ARCHIVE_OK) return absl::OkStatus();
  return FileError(ErrnoError(archive_errno(tar.get()), "cannot write " + path).message());
}

}  // namespace

Outcome RunSupportBundle(const Arguments& arguments, Session& session) {
  RETURN_IF_ERROR(session.GetHost().status());
  Bundle bundle(session);
  bundle.Collect();
  const std::map<std::string, std::string> files = bundle.Files(arguments.keep_tenant_names);
  const std::string& path = arguments.output_file;
  RETURN_IF_ERROR(WriteArchive(path == "-" ? "/dev/stdout" : path, files));
  Console& console = session.console();
  for (const std::string& gap : bundle.gaps()) console.Note("note: left out " + gap);
  console.Note(
      absl::StrCat("Wrote ", Count(files.size(), "file"), " to ", path, ", a .tar.gz, with ",
                   arguments.keep_tenant_names ? "tenants' names" : "tenants' names replaced"));
  if (console.json() && path != "-") {
    console.Print(Dump({{"file", Printable(path)}, {"missing", bundle.gaps()}}));
  }
  return ExitCode::kOk;
}

}  // namespace gpupart::cli
