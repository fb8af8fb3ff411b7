#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/status.h"

// Reads secrets. An error names the config's key, and never the path or what the file holds: a
// path can be a password that was pasted in the wrong place.
namespace gpupart {

// A path that starts with this names a systemd credential.
inline constexpr char kCredentialPrefix[] = "$CREDENTIALS_DIRECTORY/";

// A password or token: the file's one line.
absl::StatusOr<std::string> ReadSecret(const std::string& config_key, const std::string& path);

// One end of a TLS connection. A part that is not used is empty.
struct PemFiles {
  std::string certificate;
  std::string key;
  // What the other end's certificate must be signed by.
  std::string ca;

  bool IsComplete() const { return !certificate.empty() && !key.empty() && !ca.empty(); }
};

// When a PEM file is of use, in Unix seconds: a chain while all its certificates are valid, and a
// bundle of CAs while any is.
struct Validity {
  std::string config_key;
  int64_t from = 0;
  int64_t until = 0;
};

struct Pems {
  std::string certificate;
  std::string key;
  std::string ca;
  // Of the certificate and the CA.
  std::vector<Validity> validities;
};

// Fails outside that time.
absl::Status CheckValidity(const Validity& validity);

// Whether a peer's certificate, with any that it sent after it, leads to one of `cas`. Dates do not
// count.
bool IsIssuedBy(const std::string& chain, const std::string& cas);

// Checks each part, and that the key is the certificate's. `section` is their place in the config.
absl::StatusOr<Pems> ReadPems(const std::string& section, const PemFiles& files,
                              const std::string& ca_key = "ca");

}  // namespace gpupart
