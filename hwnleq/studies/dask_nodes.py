"""Dask's scheduler and worker without HTTP servers, and a workaround for their TLS streams.

Importing this module applies the workaround, so it also reaches the nanny and worker processes.
"""

import ssl
from collections.abc import Callable
from functools import wraps
from typing import Any

from distributed import Scheduler, Worker
from tornado.iostream import SSLIOStream

_UNUSED_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


class _NoHttpServer:
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Dask serves logs and metrics without authentication, even with the dashboard off."""


class LocalScheduler(_NoHttpServer, Scheduler):
    pass


class LocalWorker(_NoHttpServer, Worker):
    pass


def _clear_openssl_errors_before[**P, R](operation: Callable[P, R]) -> Callable[P, R]:
    """Work around CPython issue 148594, by which one closed peer breaks other TLS connections.

    A write to a closed peer leaves EPIPE in the thread's OpenSSL error queue. `ssl` then raises
    BrokenPipeError for the next operation that would block, on any socket of the event loop.
    """

    @wraps(operation)
    def call_operation(*args: P.args, **kwargs: P.kwargs) -> R:
        # `ssl` does not expose ERR_clear_error(), but calls it when it creates an SSLObject.
        _UNUSED_CONTEXT.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)
        return operation(*args, **kwargs)

    return call_operation


for _name in ("read_from_fd", "write_to_fd"):
    setattr(SSLIOStream, _name, _clear_openssl_errors_before(getattr(SSLIOStream, _name)))
