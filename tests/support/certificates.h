#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "gpupart/base/files.h"
#include "gpupart/config/credentials.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {

// A certificate authority of its own. It needs the openssl program.
class Certificates {
 public:
  // How long each lasts. openssl's default is exactly where the daemon begins to warn of expiry.
  static constexpr int kDays = 365;

  Certificates() { Make("ca", {}); }

  // One with this common name, good for 127.0.0.1 unless `address` says otherwise.
  PemFiles For(const std::string& name, const std::string& address = "127.0.0.1") const {
    PemFiles files{dir_ / (name + ".pem"), dir_ / (name + ".key"), dir_ / "ca.pem"};
    if (!PathExists(files.key)) {
      Make(name,
           {"-CA", files.ca, "-CAkey", dir_ / "ca.key", "-addext", "subjectAltName=IP:" + address});
    }
    return files;
  }

 private:
  void Make(const std::string& name, std::vector<std::string> argv) const {
    argv.insert(argv.begin(),
                {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                 "-nodes", "-subj", "/CN=" + name, "-days", std::to_string(kDays), "-keyout",
                 dir_ / (name + ".key"), "-out", dir_ / (name + ".pem")});
    const Finished result = RunProgram(argv);
    if (result.exit_code != 0) throw std::runtime_error(result.err);
  }

  TempDir dir_;
};

}  // namespace gpupart::testing
