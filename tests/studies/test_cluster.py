"""The sockets and the environment of a local cluster."""

import os
import socket
import ssl
import struct
from concurrent.futures import Future

import psutil
import pytest

from hwnleq.studies import cluster
from hwnleq.threads import get_cpu_limit

TIMEOUT_S = 60


def find_listening_addresses():
    processes = [current := psutil.Process(), *current.children(recursive=True)]
    return {
        tuple(connection.laddr)
        for process in processes
        if process.status() != psutil.STATUS_ZOMBIE
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def run_task(pool, *task):
    pool.submit_task(None, *task)
    return pool.wait_for_result()[1]


@pytest.fixture(scope="module")
def local_cluster():
    """One worker, started without the variables that the tests' own environment may set."""
    existing_addresses = find_listening_addresses()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS", raising=False)
        patch.delenv("ORT_DISABLE_TELEMETRY", raising=False)  # no task imports onnxruntime
        with cluster.open_pool(1, None) as pool:
            run_task(pool, os.getpid)
            yield pool, find_listening_addresses() - existing_addresses


def create_client_context(pool):
    return pool._client.security.get_connection_args("client")["ssl_context"]


def read_first_byte(address, context):
    with context.wrap_socket(socket.create_connection(address, TIMEOUT_S)) as connection:
        return connection.recv(1)


def test_every_listening_socket_requires_the_key(local_cluster):
    pool, addresses = local_cluster
    assert [host for host, _ in addresses] == ["127.0.0.1"] * 3  # scheduler, nanny and worker
    keyless_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless_context.check_hostname, keyless_context.verify_mode = False, ssl.CERT_NONE
    for address in addresses:
        assert read_first_byte(address, create_client_context(pool))  # Dask's handshake
        with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
            read_first_byte(address, keyless_context)


def test_a_write_to_a_closed_peer_leaves_other_connections_open(local_cluster):
    pool, _ = local_cluster
    client, write_result = pool._client, Future()
    host, _, port = client.scheduler.address.removeprefix("tls://").partition(":")
    connection = socket.create_connection((host, int(port)), TIMEOUT_S)
    with create_client_context(pool).wrap_socket(connection) as connection:
        connection.recv(struct.calcsize("Q"))
        socket.socket.shutdown(connection, socket.SHUT_WR)  # keeps the TLS state, so writes fail

        def write_in_event_loop():
            try:
                write_result.set_result(connection.send(b"x"))
            except OSError as error:
                write_result.set_exception(error)

        client.loop.add_callback(write_in_event_loop)
        assert isinstance(write_result.exception(TIMEOUT_S), BrokenPipeError)
        stream = client.scheduler_comm
        assert run_task(pool, abs, -3) == cluster.TaskResult(3)
        assert client.scheduler_comm is stream


def test_a_worker_has_the_callers_cpu_limit_and_no_telemetry(local_cluster):
    pool, _ = local_cluster
    assert run_task(pool, get_cpu_limit).value == os.process_cpu_count()
    assert run_task(pool, os.getenv, "ORT_DISABLE_TELEMETRY").value == "1"


def test_the_default_worker_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setattr(cluster, "CPU_COUNT", 16)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    assert cluster.choose_worker_count(None, None, threads=2, tasks=100) == 3
    assert cluster.choose_worker_count(8, None, threads=2, tasks=100) == 8
