"""A small control plane: it fills, resizes and ends orders on a few hosts, and stores nothing.

An order's id is its allocation's id, so each command is safe to repeat. Run one command at a time
for an order: nothing locks an id across hosts.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator

from gpupart import Client, Tls, errors
from gpupart.v1.allocation_pb2 import GpuRequest
from gpupart.v1.history_pb2 import UsageRecord
from gpupart.v1.host_service_pb2 import AllocateResponse

# These mean that the host has not taken the order, and another may.
NO_ROOM = (
    errors.NoCapacityError,
    errors.HostCordonedError,
    errors.SizeNotOfferedError,
    errors.DeviceHeldError,
)


def hosts_with(hosts: list[Client], order: str) -> list[Client]:
    return [host for host in hosts if host.list_allocations(labels={"order": order}).allocations]


def place(hosts: list[Client], order: str, tenant: str, gpus: int) -> str:
    def allocate(host: Client, dry_run: bool) -> AllocateResponse:
        return host.allocate(
            allocation_id=order,
            tenant=tenant,
            gpus=GpuRequest(count=gpus),
            labels={"order": order},
            validate_only=dry_run,
        )

    scores = {}
    for host in hosts_with(hosts, order) or hosts:
        with contextlib.suppress(*NO_ROOM):
            scores[host] = allocate(host, dry_run=True).fit_score
    for host in sorted(scores, key=scores.__getitem__, reverse=True):
        with contextlib.suppress(*NO_ROOM):
            devices = allocate(host, dry_run=False).allocation.devices
            return f"{order} has {len(devices)} devices on {host.address}"
    raise SystemExit(f"no host has room for {order}")


def resize(hosts: list[Client], order: str, gpus: int) -> str:
    for host in hosts_with(hosts, order):
        try:
            return host.resize(allocation_id=order, gpus=GpuRequest(count=gpus)).explanation
        except errors.DeviceHeldError as error:
            raise SystemExit(f"stop {error.metadata.get('holder', 'the VM')} first") from None
    raise SystemExit(f"there is no order {order}")


def end(hosts: list[Client], order: str) -> str:
    for host in hosts:
        host.release(allocation_id=order)
    records = (record for host in hosts for record in pages_of_usage(host))
    hours = sum(record.gpu_hours for record in records if record.labels.get("order") == order)
    return f"{order} has used {hours:.6f} GPU-hours"


def pages_of_usage(host: Client) -> Iterator[UsageRecord]:
    page = host.list_usage()
    yield from page.records
    while page.next_page_token:
        page = host.list_usage(page_token=page.next_page_token)
        yield from page.records


def main() -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["place", "resize", "end"])
    parser.add_argument("order")
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--tenant", default="")
    parser.add_argument("--host", action="append", required=True, help="HOST:PORT; repeat it")
    for file in ("--ca", "--cert", "--key"):
        parser.add_argument(file, required=True)
    args = parser.parse_args()
    hosts = [Client(address, Tls(args.ca, args.cert, args.key)) for address in args.host]
    if args.command == "place":
        return place(hosts, args.order, args.tenant, args.gpus)
    if args.command == "resize":
        return resize(hosts, args.order, args.gpus)
    return end(hosts, args.order)


if __name__ == "__main__":
    try:
        print(main())
    except errors.GpupartError as error:
        sys.exit(f"{error.reason}: {error}")
