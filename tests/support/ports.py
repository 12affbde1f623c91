"""A port for a server that a test starts, and may stop and start again."""

import socket
import sys
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """Yield a loopback port that the system gives to nobody else meanwhile.

    The socket that holds it never listens. So a server that sets SO_REUSEADDR can listen there,
    and connections are refused while none does.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()  # other systems do not let two sockets bind the same address
        yield port
