"""A stretch of network in front of a loopback server, which a test can break."""

import select
import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, server_port):
        self.silent = False  # nothing gets through, and nothing is closed
        self.cut_after = None  # these bytes reach the server, and then that connection is cut before its answer
        self.round_trips = 0
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ended = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def _accept(self):
        with self._listener:
            while not self._ended.is_set():
                if select.select([self._listener], [], [], 0.05)[0]:
                    self._threads.append(threading.Thread(target=self._carry, args=[self._listener.accept()[0]]))
                    self._threads[-1].start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answered = True
            while not self._ended.is_set():
                for end in select.select([client, server], [], [], 0.05)[0]:
                    if self.silent:
                        self._ended.wait(0.02)
                        continue
                    if not (data := end.recv(2**16)):
                        return
                    self.round_trips += answered and end is client
                    answered = end is server
                    (client if answered else server).sendall(data)
                    if not answered and self.cut_after and self.cut_after in data:
                        self.cut_after = None
                        server.recv(1)
                        return
