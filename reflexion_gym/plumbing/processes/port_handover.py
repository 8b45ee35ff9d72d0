"""Opens the proxy's port in a confined program's own network, hands it to the proxy, and starts the program.

It runs as a script in a bare interpreter. Its arguments are the descriptor of a socket, the port, and the command.
"""

import os
import signal
import socket
import sys


def _main(descriptor: str, port: str, *command: str) -> None:
    with socket.socket(fileno=int(descriptor)) as proxy, socket.create_server(("127.0.0.1", int(port))) as listener:
        socket.send_fds(proxy, [b"."], [listener.fileno()])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    _main(*sys.argv[1:])
