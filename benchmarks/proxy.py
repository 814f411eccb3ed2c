"""A loopback proxy to PostgreSQL that delays traffic and counts connections and round trips."""

import contextlib
import socket
import socketserver
import threading
import time

from psycopg.conninfo import make_conninfo

from benchmarks.database import PARAMETERS, connect

READY_FOR_QUERY = b"Z\0\0\0\5"


class Proxy(socketserver.ThreadingTCPServer):
    """Inside `with`, `database` leads to the database, `delay` seconds slower for each round trip."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, delay=0.0):
        super().__init__(("127.0.0.1", 0), None)
        self.delay = delay
        self.clients = set()
        self.round_trips = 0
        with connect() as connection:
            self.upstream = connection.info.host, connection.info.port
        address = {"host": "127.0.0.1", "port": self.server_address[1]}
        self.database = make_conninfo(**PARAMETERS | address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, address):
        host, port = self.upstream
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(f"{host}/.s.PGSQL.{port}")
            self.clients.add(client)
            threading.Thread(target=self.forward, args=(client, server, False), daemon=True).start()
            self.forward(server, client, True)
            self.clients.remove(client)

    def forward(self, source, target, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 22):
                if answers and (count := data.count(READY_FOR_QUERY)):
                    self.round_trips += count
                    time.sleep(self.delay)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)
