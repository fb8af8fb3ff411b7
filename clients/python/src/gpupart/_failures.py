"""Turns gRPC's errors into exceptions, and decides which are worth another try."""

import contextlib
import random
import time
from collections.abc import Mapping
from typing import ClassVar, cast

import grpc

from gpupart._status_pb2 import ErrorInfo, Status


class GpupartError(Exception):
    """A call has failed. A reason that only a newer daemon knows is raised as this class."""

    reason: str = ""
    _by_reason: ClassVar[dict[str, type["GpupartError"]]] = {}

    def __init__(
        self,
        message: str,
        code: grpc.StatusCode = grpc.StatusCode.UNKNOWN,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.metadata = dict(metadata or {})

    def __init_subclass__(cls) -> None:
        GpupartError._by_reason.setdefault(cls.reason, cls)


class OutcomeUnknownError(GpupartError):
    """The daemon did not answer, and may have acted all the same. Repeat the call to find out."""

    reason = "OUTCOME_UNKNOWN"


def error_of(failure: grpc.RpcError) -> GpupartError:
    call = cast(grpc.Call, failure)
    message = call.details() or ""
    trailers = dict(cast(tuple[tuple[str, bytes], ...], call.trailing_metadata() or ()))
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        if not detail.type_url.endswith("/google.rpc.ErrorInfo"):
            continue
        info = ErrorInfo.FromString(detail.value)
        if info.domain == "gpupart":
            kind = GpupartError._by_reason.get(info.reason, GpupartError)
            error = kind(message, call.code(), info.metadata)
            error.reason = info.reason
            return error
    if call.code() == grpc.StatusCode.UNIMPLEMENTED:
        return GpupartError._by_reason["UNSUPPORTED"](
            "the daemon does not know this call; upgrade it", call.code()
        )
    return OutcomeUnknownError(f"no answer from the daemon: {message}", call.code())


class Retries:
    """Pauses between the tries of one call, for up to `seconds` after its first failure."""

    def __init__(self, channel: grpc.Channel, seconds: float, if_unanswered: bool = True) -> None:
        self._channel = channel
        self._seconds = seconds
        self._give_up: float | None = None
        self._pause = 0.05
        self._reasons = {"TOO_MANY_CALLS", "SHUTTING_DOWN", "ALLOCATION_WAITING"}
        if if_unanswered:
            self._reasons.add(OutcomeUnknownError.reason)

    def pause_or_raise(self, failure: grpc.RpcError) -> None:
        error = error_of(failure)
        if self._give_up is None:
            self._give_up = time.monotonic() + self._seconds
        passing = error.code == grpc.StatusCode.UNAVAILABLE and error.reason in self._reasons
        if not passing or time.monotonic() >= self._give_up:
            raise error from None
        time.sleep(self._pause * random.uniform(0.5, 1))
        self._pause = min(self._pause * 2, 1)
        # gRPC hardly works on a new connection unless a call is waiting for it.
        with contextlib.suppress(grpc.RpcError):
            probe = self._channel.unary_unary("/grpc.health.v1.Health/Check")
            probe(b"", timeout=1, wait_for_ready=True)
