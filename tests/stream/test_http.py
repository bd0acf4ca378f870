import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from graphvigil.stream.http import Client
from tests.support.hook import Hook


@contextmanager
def dripping(start):
    """A server that sends `start`, and then a byte now and then for ever."""
    done = threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(start)
            while not done.wait(0.02):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://me:hush@127.0.0.1:{listener.getsockname()[1]}"
        done.set()


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 ",
        b"HTTP/1.1 200 OK\r\nx-slow: ",
        b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n",
    ],
)
def test_an_answer_that_drips_is_timed_out(start):
    with (
        dripping(start) as url,
        closing(Client(url, timeout=0.3)) as client,
        pytest.raises(ConnectionError, match=r"^cannot reach 127.0.0.1:\d+ \(ReadTimeout\)$"),
        client.request("GET") as answer,
    ):
        assert answer.content


def test_answers_in_time_leave_no_thread_behind():
    with Hook() as hook, closing(Client(hook.url)) as client:
        for _ in range(3):
            with client.request("POST", data=b"{}") as answer:
                assert answer.status_code == 200
    assert not [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
