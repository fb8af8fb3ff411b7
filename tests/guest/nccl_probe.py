"""Gives a topology file to NCCL's own topology code, and prints what that makes of it.

Usage: nccl_probe.py LIBNCCL FILE

Each line is "GPU TARGET PATH GB/S", and for a NIC also "on" or "off" for GPUDirect RDMA. GPU and
NIC are addresses; the other target is "cpu", the nearest one. The functions are internal to NCCL,
so this fits only the version that .ci/run installs.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

CPU = {"arch": "x86_64", "vendor": "GenuineIntel", "familyid": "6", "modelid": "143"}
# Faster than any link, so that only PCIe limits a path.
NET = {"speed": "8000000", "gdr": "1", "rail": "-1", "plane": "-1"}
MOST_NODES = 1000
NODE_BYTES = 16 * 1024


def add_what_nccl_would_detect(system):
    """Returns the addresses of the GPUs and of the NICs, in the order of their numbers."""
    gpus, nics = [], []
    for cpu in system.iter("cpu"):
        cpu.attrib.update(CPU)
    for pci in system.iter("pci"):
        if pci.get("class").startswith("0x03"):
            number = str(len(gpus))
            ElementTree.SubElement(pci, "gpu", dev=number, rank=number, sm="90", gdr="1")
            gpus.append(pci.get("busid"))
        elif pci.get("class").startswith("0x02"):
            nic = ElementTree.SubElement(pci, "nic")
            ElementTree.SubElement(nic, "net", NET, dev=str(len(nics)))
            nics.append(pci.get("busid"))
    return gpus, nics


def load(path, log):
    """Returns a function that calls one of the library's hidden functions by its name."""
    listing = subprocess.run(["nm", "--demangle", path], capture_output=True, text=True, check=True)
    offsets = {
        name: int(offset, 16)
        for offset, name in re.findall(r"^(\w+) [tTW] (nccl\w+)(?:\(.*\))?$", listing.stdout, re.M)
    }
    library = ctypes.CDLL(path)
    base = ctypes.cast(library.ncclGetVersion, ctypes.c_void_p).value - offsets["ncclGetVersion"]

    def call(name, *arguments):
        kinds = [ctypes.c_void_p] * len(arguments)
        result = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(base + offsets[name])(*arguments)
        if result != 0:
            ctypes.CDLL(None).fflush(None)
            sys.exit(f"{name} gave {result}: {log.read_text()}")

    return call


def main(library, path, folder):
    log = folder / "log"
    os.environ.update(
        NCCL_DEBUG="INFO",
        NCCL_DEBUG_SUBSYS="GRAPH",
        NCCL_DEBUG_FILE=str(log),
        NCCL_IGNORE_DISABLED_P2P="2",
        NCCL_PXN_DISABLE="1",
    )
    call = load(library, log)
    call("ncclInitEnv")

    def read(file):
        xml = ctypes.create_string_buffer(MOST_NODES * NODE_BYTES)
        (ctypes.c_int * 2).from_buffer(xml)[1] = MOST_NODES
        call("ncclTopoGetXmlFromFile", os.fsencode(file), xml, 1)
        return xml

    # NCCL's parser gets the file as it is, and then NCCL's own copy is completed.
    filled = folder / "filled.xml"
    call("ncclTopoDumpXmlToFile", os.fsencode(filled), read(path))
    root = ElementTree.parse(filled).getroot()
    gpus, nics = add_what_nccl_would_detect(root)
    filled.write_text(ElementTree.tostring(root, encoding="unicode").replace(" />", "/>"))

    system = ctypes.c_void_p()
    call("ncclTopoGetSystemFromXml", read(filled), ctypes.byref(system), 0)
    call("ncclTopoComputePaths", system, None)
    call("ncclTopoPrintPaths", system)
    ctypes.CDLL(None).fflush(None)

    rows = re.findall(r"INFO GPU/\S+ :(.*)", log.read_text())
    for rank, (gpu, row) in enumerate(zip(gpus, rows, strict=True)):
        paths = re.findall(r"(CPU|NET)/0-(\w+) \((\d+)/([\d.]+)/(\w+)\)", row)
        _, speed, kind = min(
            (int(hops), speed, kind) for to, _, hops, speed, kind in paths if to == "CPU"
        )
        print(gpu, "cpu", kind, speed)
        for number, _, speed, kind in (each[1:] for each in paths if each[0] == "NET"):
            mode = ctypes.c_int()
            call("ncclTopoCheckGdr", system, rank, int(number, 16), 1, ctypes.byref(mode))
            print(gpu, nics[int(number, 16)], kind, speed, "on" if mode.value else "off")


with tempfile.TemporaryDirectory() as scratch:
    main(sys.argv[1], sys.argv[2], Path(scratch))
