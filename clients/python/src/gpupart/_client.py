"""The calls of gpupart.v1.HostService."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, ParamSpec, TypeVar, overload

import grpc
from google.protobuf.message import Message

from gpupart._events import EventStream
from gpupart._failures import Retries
from gpupart.v1 import health_pb2
from gpupart.v1 import host_service_pb2 as pb

Fields = ParamSpec("Fields")
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Tls:
    """The PEM files for mutual TLS."""

    ca: str | os.PathLike[str]
    certificate: str | os.PathLike[str]
    key: str | os.PathLike[str]
    # The name in the daemon's certificate, if it is not the host's.
    server_name: str = ""


class _Rpc(Generic[Fields, Response]):
    """A method of Client that takes the fields of a request as keyword arguments."""

    def __init__(
        self, request: Callable[Fields, Message], response: type[Response], repeatable: bool = True
    ) -> None:
        self._request = request
        self._response = response
        self._repeatable = repeatable

    @overload
    def __get__(self, client: None, owner: type) -> "_Rpc[Fields, Response]": ...
    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[Fields, Response]: ...
    def __get__(self, client: "Client | None", owner: type) -> object:
        if client is None:
            return self
        name = self._response.DESCRIPTOR.name.removesuffix("Response")

        def call(*args: Fields.args, **kwargs: Fields.kwargs) -> Response:
            request = self._request(*args, **kwargs).SerializeToString()
            send: Callable[..., Response] = client.channel.unary_unary(
                f"/gpupart.v1.HostService/{name}", None, self._response.FromString
            )
            retries = Retries(client.channel, client.retry_for, if_unanswered=self._repeatable)
            while True:
                try:
                    return send(request, timeout=client.timeout)
                except grpc.RpcError as failure:
                    retries.pause_or_raise(failure)

        return call


class Client:
    """One daemon, at unix:PATH, or with `tls` at HOST:PORT. Threads may share it.

    Each try of a call gets `timeout` seconds. While the daemon is unreachable, stopping or busy, a
    call is tried again for `retry_for` seconds. Every failure raises a GpupartError.
    """

    def __init__(
        self,
        address: str = "unix:/run/gpupart/gpupart.sock",
        tls: Tls | None = None,
        *,
        timeout: float = 600,
        retry_for: float = 30,
    ) -> None:
        self.address = address
        self.timeout = timeout
        self.retry_for = retry_for
        options: list[tuple[str, int | str]] = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.max_receive_message_length", 64 << 20),
        ]
        if address.startswith("unix:") != (tls is None):
            raise ValueError(f"{address!r}: give either unix:PATH, or HOST:PORT and tls=Tls(...)")
        if tls is None:
            options.append(("grpc.default_authority", "localhost"))
            self.channel = grpc.insecure_channel(address, options)
            return
        # A stream to a host that has lost power ends by these. The daemon allows no quicker pings.
        options += [("grpc.keepalive_time_ms", 360_000), ("grpc.http2.max_pings_without_data", 0)]
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        pems = [Path(file).read_bytes() for file in (tls.ca, tls.key, tls.certificate)]
        self.channel = grpc.secure_channel(
            "dns:///" + address.removeprefix("tcp:"), grpc.ssl_channel_credentials(*pems), options
        )

    def close(self) -> None:
        self.channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def watch_events(
        self,
        *,
        after_cursor: str = "",
        after_sequence: int | None = None,
        stop_at_end: bool = False,
        allocation_id: str = "",
        device: str = "",
        types: Iterable[str] = (),
        tenant: str = "",
    ) -> EventStream:
        """By default, every event from now on. With after_sequence=0, also all that are kept."""
        request = pb.WatchEventsRequest(
            after_cursor=after_cursor,
            after_sequence=after_sequence,
            stop_at_end=stop_at_end,
            allocation_id=allocation_id,
            device=device,
            types=[types] if isinstance(types, str) else types,
            tenant=tenant,
        )
        return EventStream(self.channel, request, self.retry_for)

    get_host = _Rpc(pb.GetHostRequest, pb.GetHostResponse)
    check_host = _Rpc(pb.CheckHostRequest, pb.CheckHostResponse)
    get_topology = _Rpc(pb.GetTopologyRequest, pb.GetTopologyResponse)
    list_partitions = _Rpc(pb.ListPartitionsRequest, pb.ListPartitionsResponse)
    allocate = _Rpc(pb.AllocateRequest, pb.AllocateResponse)
    release = _Rpc(pb.ReleaseRequest, pb.ReleaseResponse)
    get_allocation = _Rpc(pb.GetAllocationRequest, pb.GetAllocationResponse)
    list_allocations = _Rpc(pb.ListAllocationsRequest, pb.ListAllocationsResponse)
    update_allocation = _Rpc(pb.UpdateAllocationRequest, pb.UpdateAllocationResponse)
    resize = _Rpc(pb.ResizeRequest, pb.ResizeResponse)
    render_guest = _Rpc(pb.RenderGuestRequest, pb.RenderGuestResponse)
    attach_domain = _Rpc(pb.AttachDomainRequest, pb.AttachDomainResponse)
    detach_domain = _Rpc(pb.DetachDomainRequest, pb.DetachDomainResponse)
    check_domain = _Rpc(pb.CheckDomainRequest, pb.CheckDomainResponse)
    export_allocation = _Rpc(pb.ExportAllocationRequest, pb.ExportAllocationResponse)
    import_allocation = _Rpc(pb.ImportAllocationRequest, pb.ImportAllocationResponse)
    activate_partition = _Rpc(pb.ActivatePartitionRequest, pb.ActivatePartitionResponse)
    deactivate_partition = _Rpc(pb.DeactivatePartitionRequest, pb.DeactivatePartitionResponse)
    adopt = _Rpc(pb.AdoptRequest, pb.AdoptResponse)
    repair = _Rpc(pb.RepairRequest, pb.RepairResponse)
    cordon = _Rpc(pb.CordonRequest, pb.CordonResponse)
    uncordon = _Rpc(pb.UncordonRequest, pb.UncordonResponse)
    drain_host = _Rpc(pb.DrainHostRequest, pb.DrainHostResponse)
    reload_config = _Rpc(pb.ReloadConfigRequest, pb.ReloadConfigResponse)
    reset_device = _Rpc(pb.ResetDeviceRequest, pb.ResetDeviceResponse)
    accept_baseline = _Rpc(pb.AcceptBaselineRequest, pb.AcceptBaselineResponse)
    get_receipt = _Rpc(pb.GetReceiptRequest, pb.GetReceiptResponse)
    get_device_history = _Rpc(pb.GetDeviceHistoryRequest, pb.GetDeviceHistoryResponse)
    list_usage = _Rpc(pb.ListUsageRequest, pb.ListUsageResponse)
    # The daemon would count a report twice.
    report_health = _Rpc(
        health_pb2.ReportHealthRequest, health_pb2.ReportHealthResponse, repeatable=False
    )
    track_container = _Rpc(pb.TrackContainerRequest, pb.TrackContainerResponse)
    get_diagnostics = _Rpc(pb.GetDiagnosticsRequest, pb.GetDiagnosticsResponse)
