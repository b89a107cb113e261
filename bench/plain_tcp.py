#!/usr/bin/env python3
"""The yardstick for remote runs: bytes over a bare TCP connection, answered by one byte.

`serve HOST` prints its port and answers until it is ended. `time HOST PORT BYTES` prints the median seconds.
"""

from __future__ import annotations

import os
import socket
import statistics
import sys
import time

SECONDS = 1.0
SIZE_BYTES = 8


def fill(connection: socket.socket, buffer: bytearray) -> bool:
    return connection.recv_into(buffer, len(buffer), socket.MSG_WAITALL) == len(buffer)


def serve(host: str) -> None:
    listener = socket.create_server((host, 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            buffer = bytearray(int.from_bytes(connection.recv(SIZE_BYTES, socket.MSG_WAITALL)))
            while buffer and fill(connection, buffer):
                connection.sendall(b"!")


def median_seconds(host: str, port: int, size: int) -> float:
    data, times, end = os.urandom(size), list[float](), time.perf_counter() + SECONDS
    with socket.create_connection((host, port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(size.to_bytes(SIZE_BYTES))
        while len(times) < 6 or time.perf_counter() < end:
            start = time.perf_counter()
            connection.sendall(data)
            connection.recv(1)
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", host]:
            serve(host)
        case ["time", host, port, size]:
            print(median_seconds(host, int(port), int(size)))
        case _:
            sys.exit(__doc__)
