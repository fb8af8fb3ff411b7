"""A client of gpupartd. The messages are in gpupart.v1, and the exceptions in gpupart.errors."""

from gpupart import errors
from gpupart._client import Client, Tls
from gpupart._events import EventStream

__all__ = ["Client", "EventStream", "Tls", "errors"]
