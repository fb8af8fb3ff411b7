"""The event stream."""

import contextlib
import math
from typing import Any

import grpc

from gpupart._failures import Retries
from gpupart.v1.host_service_pb2 import WatchEventsRequest, WatchEventsResponse


class EventStream:
    """Yields each event once and in order, through restarts of the daemon and lost connections.

    It is watching by the time it has been made. Store `cursor` to resume in a later process.
    """

    def __init__(
        self, channel: grpc.Channel, request: WatchEventsRequest, retry_for: float
    ) -> None:
        self._watch = channel.unary_stream(
            "/gpupart.v1.HostService/WatchEvents",
            WatchEventsRequest.SerializeToString,
            WatchEventsResponse.FromString,
        )
        self._channel = channel
        self._request = request
        self._patience = retry_for if request.stop_at_end else math.inf
        self._closed = False
        self._call: Any = None
        self._open(Retries(channel, retry_for))

    @property
    def cursor(self) -> str:
        """Names the last event that was yielded, or else the place where the stream began."""
        return self._request.after_cursor

    def close(self) -> None:
        """Ends the iteration. Another thread may call it."""
        self._closed = True
        self._call.cancel()

    def __enter__(self) -> "EventStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> "EventStream":
        return self

    def __next__(self) -> WatchEventsResponse:
        retries = Retries(self._channel, self._patience)
        while not self._closed:
            try:
                response: WatchEventsResponse = next(self._call)
            except grpc.RpcError as failure:
                if not self._closed:
                    retries.pause_or_raise(failure)
                    self._open(retries)
            else:
                self._request.after_cursor = response.cursor
                return response
        self._call.cancel()
        raise StopIteration

    def _open(self, retries: Retries) -> None:
        while not self._closed:
            self._call = self._watch(self._request)
            start = dict(self._call.initial_metadata() or ()).get("gpupart-cursor")
            if start:
                self._request.after_cursor = self.cursor or start
                return
            # Without the header it has failed, unless the daemon is an older one.
            failure = None
            with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                failure = self._call.exception(timeout=1)
            if failure is None:
                return
            retries.pause_or_raise(failure)
