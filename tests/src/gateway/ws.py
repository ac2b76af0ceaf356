"""A WebSocket client for scripts in the test world, which choose how a message is framed."""

import base64
import os
import socket
import ssl
from urllib.parse import urlsplit

TEXT, BINARY, CLOSE = 1, 2, 8
FINAL = MASKED = 0x80


class WebSocket:
    """One connection. `status` and `head` are those of the answer to its handshake."""

    def __init__(self, url: str, headers: dict[str, str] | None = None) -> None:
        parts = urlsplit(url)
        is_secure = parts.scheme == "wss"
        address = (parts.hostname, parts.port or (443 if is_secure else 80))
        self.socket = socket.create_connection(address, timeout=30)
        if is_secure:
            context = ssl.create_default_context()
            self.socket = context.wrap_socket(self.socket, server_hostname=parts.hostname)
        fields = {
            "Host": parts.netloc,
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            **(headers or {}),
        }
        target = parts._replace(scheme="", netloc="").geturl()
        lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode())
        self.reader = self.socket.makefile("rb")
        self.head = ""
        while line := self.reader.readline().strip():
            self.head += line.decode() + "\n"
        self.status = int(self.head.split()[1])

    def send(self, *frames: str | bytes) -> None:
        """Sends one message, in as many frames as are given."""
        for at, frame in enumerate(frames):
            opcode, payload = (TEXT, frame.encode()) if isinstance(frame, str) else (BINARY, frame)
            first = (opcode if at == 0 else 0) | (FINAL if at == len(frames) - 1 else 0)
            size, mask = len(payload), os.urandom(4)
            code, width = (size, 0) if size < 126 else (126, 2) if size < 1 << 16 else (127, 8)
            length = size.to_bytes(width, "big") if width else b""
            masked = bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload))
            self.socket.sendall(bytes([first, MASKED | code]) + length + mask + masked)

    def receive(self) -> bytes:
        """The next message. Raises `EOFError(code, reason)` once the other side closes."""
        message = b""
        while header := self.reader.read(2):
            width = {126: 2, 127: 8}.get(header[1], 0)
            size = int.from_bytes(self.reader.read(width), "big") if width else header[1]
            payload, opcode = self.reader.read(size), header[0] & 0x0F
            if opcode == CLOSE:
                raise EOFError(int.from_bytes(payload[:2], "big"), payload[2:].decode())
            if opcode < CLOSE:
                message += payload
                if header[0] & FINAL:
                    return message
        raise EOFError
