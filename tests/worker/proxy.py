"""A loopback proxy to PostgreSQL that can stall or cut its links."""

import socket
import socketserver
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Proxy(socketserver.ThreadingTCPServer):
    """Inside `with`, `url` leads to the database that the given one does, which listens on TCP."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        given = conninfo_to_dict(url)
        self.upstream = given["host"], int(given["port"])
        self.url = make_conninfo(url, port=self.server_address[1], sslmode="disable")
        #: The link that carries the first answer with these bytes in it is cut instead.
        self.cut_answer = None
        self._sockets, self._stalled, self._stalling = set(), set(), False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.cut()
        self.server_close()

    def stall(self):
        """Keep every link open and pass nothing on, not even a close. Stalled links never recover."""
        self._stalling = True
        self._stalled |= self._sockets

    def resume(self):
        """Let new links through again."""
        self._stalling = False

    def cut(self):
        self._close(*self._sockets)

    def finish_request(self, client, address):
        with suppress(OSError), socket.create_connection(self.upstream) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            if self._stalling:
                self._stalled |= {client, server}
            questions = threading.Thread(target=self._forward, args=(client, server, False), daemon=True)
            questions.start()
            self._forward(server, client, True)
            questions.join()
            self._sockets -= {client, server}

    def _forward(self, source, target, answers):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if answers and self.cut_answer and self.cut_answer in data:
                    self.cut_answer = None
                    break
                if source not in self._stalled:
                    target.sendall(data)
        if source not in self._stalled:
            self._close(source, target)

    @staticmethod
    def _close(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
