#include "gpupart/config/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "gpupart/base/files.h"

namespace gpupart {
namespace {

constexpr size_t kMaxSecretBytes = 4096;

absl::StatusOr<std::string> ReadPrivately(const std::string& config_key, absl::string_view path) {
  std::string folder;
  if (absl::ConsumePrefix(&path, kCredentialPrefix)) {
    const char* credentials = std::getenv("CREDENTIALS_DIRECTORY");
    if (credentials == nullptr || *credentials == '\0') {
      return Error(Reason::kBadConfiguration, config_key,
                   " names a systemd credential, but CREDENTIALS_DIRECTORY is not set; add "
                   "LoadCredential= to the unit, or set the variable when running by hand");
    }
    folder = absl::StrCat(credentials, "/");
  }
  absl::StatusOr<std::string> content = ReadFile(absl::StrCat(folder, path));
  if (content.ok()) return content;
  return Error(Reason::kBadConfiguration, config_key, ": cannot read the file that it names: ",
               std::generic_category().message(ErrnoOf(content.status())));
}

// Null if `pem` holds no such thing. It never asks for a passphrase.
template <typename T>
std::unique_ptr<T, void (*)(T*)> Decode(const std::string& pem,
                                        T* (*read)(BIO*, T**, pem_password_cb*, void*),
                                        void (*release)(T*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  T* decoded = read(
      input.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr);
  ERR_clear_error();
  return {decoded, release};
}

absl::Status NotPem(const std::string& config_key, absl::string_view what) {
  return Error(Reason::kBadConfiguration, config_key, ": the file holds no ", what,
               " in PEM form; convert it with openssl");
}

}  // namespace

absl::StatusOr<std::string> ReadSecret(const std::string& config_key, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string content, ReadPrivately(config_key, path));
  absl::string_view line = absl::StripPrefix(content, "\xef\xbb\xbf");
  // Spaces can be part of a password.
  while (absl::ConsumeSuffix(&line, "\n") || absl::ConsumeSuffix(&line, "\r")) continue;
  if (line.empty() || line.size() > kMaxSecretBytes ||
      std::ranges::any_of(line, absl::ascii_iscntrl)) {
    return Error(Reason::kBadConfiguration, config_key,
                 ": the file must hold the secret alone, on one line of UTF-8 of up to ",
                 kMaxSecretBytes, " bytes");
  }
  return std::string(line);
}

absl::StatusOr<Pems> ReadPems(const std::string& section, const PemFiles& files,
                              const std::string& ca_key) {
  Pems pems;
  if (!files.ca.empty()) {
    const std::string config_key = absl::StrCat(section, ".", ca_key);
    ASSIGN_OR_RETURN(pems.ca, ReadPrivately(config_key, files.ca));
    if (!Decode(pems.ca, PEM_read_bio_X509, X509_free)) return NotPem(config_key, "certificate");
  }
  if (files.certificate.empty()) return pems;

  ASSIGN_OR_RETURN(pems.certificate, ReadPrivately(section + ".certificate", files.certificate));
  ASSIGN_OR_RETURN(pems.key, ReadPrivately(section + ".key", files.key));
  const auto certificate = Decode(pems.certificate, PEM_read_bio_X509, X509_free);
  if (!certificate) return NotPem(section + ".certificate", "certificate");
  const auto key = Decode(pems.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) return NotPem(section + ".key", "unencrypted private key");
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return pems;
  ERR_clear_error();
  return Error(Reason::kBadConfiguration, section,
               ": the key is not the certificate's; name the two that were made together");
}

}  // namespace gpupart
