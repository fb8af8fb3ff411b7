"""The Python client and its example, installed with pip, against real daemons over mutual TLS.

Usage: client_test.py GPUPARTD
"""

import filecmp
import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SKIPPED = 77
if not all(map(importlib.util.find_spec, ["grpc", "google", "pip", "setuptools", "wheel"])):
    print("needs python3-grpcio, python3-protobuf, python3-pip and python3-wheel")
    sys.exit(SKIPPED)

GPUPARTD = sys.argv.pop(1)
scratch = tempfile.TemporaryDirectory()
DIR = Path(scratch.name)


def run(*command, **options):
    return subprocess.run(command, text=True, capture_output=True, **options)


def must(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr


shutil.copytree(CHECKOUT / "clients/python", DIR / "source")
offline = ["--no-index", "--no-deps", "--no-build-isolation"]
must(sys.executable, "-m", "pip", "install", *offline, "--target", DIR / "site", DIR / "source")
sys.path.insert(0, str(DIR / "site"))
from gpupart import Client, Tls, errors  # noqa: E402
from gpupart.v1 import host_service_pb2  # noqa: E402

for name in ["ca", "host", "admin", "reader"]:
    signed = [] if name == "ca" else ["-CA", DIR / "ca.pem", "-CAkey", DIR / "ca.key"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", DIR / f"{name}.key", "-out", DIR / f"{name}.pem"]
    must("openssl", "req", "-x509", *key, *names, *signed, *files)


class Host:
    def __init__(self, test):
        self.test = test
        self.dir = Path(tempfile.mkdtemp(dir=DIR))
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.reservation.getsockname()[1]}"
        test.addCleanup(self.reservation.close)
        self.configure(readers=["reader"])
        self.start()
        test.addCleanup(self.kill)
        self.admin = self.client("admin")
        self.admin.check_host()

    def configure(self, readers):
        tls = {"certificate": "../host.pem", "key": "../host.key", "client_ca": "../ca.pem"}
        config = {"listen": f"tcp:{self.address}", "state_dir": "state", "log_level": "error"}
        config["tls"] = {**tls, "admins": ["admin"], "readers": readers}
        (self.dir / "config.json").write_text(json.dumps(config))

    def start(self):
        flags = ["--simulate", "hgx-h100", "--config", self.dir / "config.json"]
        self.process = subprocess.Popen([GPUPARTD, *flags])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, name, **options):
        tls = Tls(DIR / "ca.pem", DIR / f"{name}.pem", DIR / f"{name}.key")
        client = Client(self.address, tls, **{"retry_for": 60, **options})
        self.test.addCleanup(client.close)
        return client


class PackageTest(unittest.TestCase):
    def test_the_generated_files_are_current(self):
        must(CHECKOUT / "scripts/generate-python", DIR / "fresh")
        files = [path for path in (DIR / "fresh").rglob("*") if path.is_file()]
        self.assertGreater(len(files), 10)
        for path in files:
            installed = DIR / "site" / path.relative_to(DIR / "fresh")
            self.assertTrue(filecmp.cmp(path, installed), f"{path.name}: scripts/generate-python")

    def test_it_is_typed_and_has_every_call_and_the_daemons_version(self):
        self.assertTrue((DIR / "site/gpupart/py.typed").exists())
        for method in host_service_pb2.DESCRIPTOR.services_by_name["HostService"].methods:
            self.assertTrue(hasattr(Client, re.sub("(?<=.)([A-Z])", r"_\1", method.name).lower()))
        version = run(GPUPARTD, "--version").stdout.split()[1]
        self.assertTrue((DIR / f"site/gpupart-{version}.dist-info").exists())

    def test_tcp_needs_tls(self):
        with self.assertRaisesRegex(ValueError, "tls="):
            Client("127.0.0.1:1")


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.host = Host(self)
        self.admin = self.host.admin

    def test_each_reason_is_an_exception_with_its_metadata(self):
        gpu = self.admin.allocate(allocation_id="a", gpus={"count": 1}).allocation.devices[0]
        with self.assertRaises(errors.DeviceAllocatedError) as raised:
            self.admin.allocate(allocation_id="b", gpus={"addresses": [gpu.address]})
        expected = {"allocation_id": "b", "holder_allocation_id": "a", "device": gpu.address}
        self.assertLessEqual(expected.items(), raised.exception.metadata.items())
        with self.assertRaises(errors.PermissionDeniedError):
            self.host.client("reader").release(allocation_id="a")

    def test_a_call_outlasts_a_restart_but_not_its_patience(self):
        self.host.kill()
        with self.assertRaises(errors.OutcomeUnknownError):
            self.host.client("admin", retry_for=0.2).get_host()
        with self.assertRaises(errors.OutcomeUnknownError):
            self.host.client("admin", retry_for=3600).report_health(allocation_id="a", xid=79)
        restart = threading.Timer(0.3, self.host.start)
        restart.start()
        self.assertFalse(self.admin.release(allocation_id="a").released)
        restart.join()

    def test_events_resume_with_no_gap_and_no_repeat(self):
        self.admin.allocate(allocation_id="before", gpus={"count": 1})
        with self.admin.watch_events(types=["READY"]) as events:
            for name in ["a", "b"]:
                self.host.kill()
                self.host.start()
                self.admin.check_host()
                self.admin.allocate(allocation_id=name, gpus={"count": 1})
                self.assertEqual(next(events).event.allocation_id, name)
        self.assertEqual(list(events), [])
        self.admin.release(allocation_id="a")
        rest = self.admin.watch_events(after_cursor=events.cursor, stop_at_end=True)
        self.assertEqual([each.event.type for each in rest], ["RELEASING", "RELEASED"])

    def test_a_stream_that_cannot_resume_says_why(self):
        with self.assertRaises(errors.EventStreamChangedError):
            self.admin.watch_events(after_cursor="another.1.1")
        events = self.host.client("reader").watch_events(types="READY")
        self.host.configure(readers=[])
        self.admin.reload_config()
        with self.assertRaises(errors.PermissionDeniedError):
            next(events)


class ExampleTest(unittest.TestCase):
    def test_it_places_resizes_and_ends_orders(self):
        hosts = [Host(self) for _ in range(3)]

        def control(*words):
            flags = [f"--host={host.address}" for host in hosts]
            flags += [f"--ca={DIR}/ca.pem", f"--cert={DIR}/admin.pem", f"--key={DIR}/admin.key"]
            program = CHECKOUT / "clients/python/examples/control_plane.py"
            environment = {**os.environ, "PYTHONPATH": str(DIR / "site")}
            result = run(sys.executable, program, *words, *flags, env=environment)
            return result.stdout + result.stderr

        hosts[0].admin.drain_host()
        self.assertIn(f"8 devices on {hosts[1].address}", control("place", "big", "--gpus=8"))
        for _ in range(2):
            self.assertIn(f"2 devices on {hosts[2].address}", control("place", "a", "--gpus=2"))
        self.assertIn("no host has room", control("place", "b", "--gpus=8"))
        self.assertIn("from 2 GPUs to 4, and keeps 2", control("resize", "a", "--gpus=4"))
        self.assertRegex(control("end", "a"), r"a has used 0\.0*[1-9]")
        self.assertEqual([len(h.admin.list_allocations().allocations) for h in hosts], [0, 1, 0])


if __name__ == "__main__":
    unittest.main()
