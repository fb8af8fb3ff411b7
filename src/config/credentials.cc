#include "gpupart/config/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <set>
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

struct FreeCertificates {
  void operator()(STACK_OF(X509) * all) const { sk_X509_pop_free(all, X509_free); }
};

std::unique_ptr<STACK_OF(X509), FreeCertificates> CertificatesIn(const std::string& pem) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  std::unique_ptr<STACK_OF(X509), FreeCertificates> all(sk_X509_new_null());
  while (X509* next = PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr))
    sk_X509_push(all.get(), next);
  ERR_clear_error();
  return all;
}

int64_t SecondsOf(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

// `pem` holds at least one certificate.
Validity ValidityOf(const std::string& config_key, const std::string& pem, bool is_chain) {
  const auto all = CertificatesIn(pem);
  std::set<int64_t> starts;
  std::set<int64_t> ends;
  for (int index = 0; index < sk_X509_num(all.get()); ++index) {
    starts.insert(SecondsOf(X509_get0_notBefore(sk_X509_value(all.get(), index))));
    ends.insert(SecondsOf(X509_get0_notAfter(sk_X509_value(all.get(), index))));
  }
  return is_chain ? Validity{config_key, *starts.rbegin(), *ends.begin()}
                  : Validity{config_key, *starts.begin(), *ends.rbegin()};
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

absl::Status CheckValidity(const Validity& validity) {
  const auto words = [](int64_t seconds) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixSeconds(seconds),
                            absl::UTCTimeZone());
  };
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  if (now > validity.until) {
    return Error(Reason::kBadConfiguration, validity.config_key, " expired at ",
                 words(validity.until),
                 ", so no connection can be made with it; put a new one in its place, and reload");
  }
  if (now >= validity.from) return absl::OkStatus();
  return Error(Reason::kBadConfiguration, validity.config_key, " is not valid until ",
               words(validity.from), "; wait until then, or set this host's clock right");
}

bool IsIssuedBy(const std::string& chain, const std::string& cas) {
  const auto sent = CertificatesIn(chain);
  const auto trusted = CertificatesIn(cas);
  const std::unique_ptr<X509_STORE_CTX, void (*)(X509_STORE_CTX*)> check(X509_STORE_CTX_new(),
                                                                         X509_STORE_CTX_free);
  if (sk_X509_num(sent.get()) <= 0 ||
      X509_STORE_CTX_init(check.get(), nullptr, sk_X509_value(sent.get(), 0), sent.get()) != 1)
    return false;
  X509_STORE_CTX_set0_trusted_stack(check.get(), trusted.get());
  X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_PARTIAL_CHAIN | X509_V_FLAG_NO_CHECK_TIME);
  const bool issued = X509_verify_cert(check.get()) == 1;
  ERR_clear_error();
  return issued;
}

absl::StatusOr<Pems> ReadPems(const std::string& section, const PemFiles& files,
                              const std::string& ca_key) {
  Pems pems;
  if (!files.ca.empty()) {
    const std::string config_key = absl::StrCat(section, ".", ca_key);
    ASSIGN_OR_RETURN(pems.ca, ReadPrivately(config_key, files.ca));
    if (!Decode(pems.ca, PEM_read_bio_X509, X509_free)) return NotPem(config_key, "certificate");
    pems.validities.push_back(ValidityOf(config_key, pems.ca, /*is_chain=*/false));
  }
  if (files.certificate.empty()) return pems;

  ASSIGN_OR_RETURN(pems.certificate, ReadPrivately(section + ".certificate", files.certificate));
  ASSIGN_OR_RETURN(pems.key, ReadPrivately(section + ".key", files.key));
  const auto certificate = Decode(pems.certificate, PEM_read_bio_X509, X509_free);
  if (!certificate) return NotPem(section + ".certificate", "certificate");
  pems.validities.push_back(
      ValidityOf(section + ".certificate", pems.certificate, /*is_chain=*/true));
  const auto key = Decode(pems.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) return NotPem(section + ".key", "unencrypted private key");
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return pems;
  ERR_clear_error();
  return Error(Reason::kBadConfiguration, section,
               ": the key is not the certificate's; name the two that were made together");
}

}  // namespace gpupart
