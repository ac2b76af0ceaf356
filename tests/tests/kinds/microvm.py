"""Stands in for Firecracker: serves `GET /` and `PATCH /vm` of its API, in front of a real process.

That process is the guest. What it prints leaves through a tap device, as a guest's packets do.
"""

import argparse
import fcntl
import json
import os
import signal
import socket
import socketserver
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

TUNSETIFF, TAP_WITHOUT_HEADER, SIOCSIFFLAGS, UP = 0x400454CA, 0x1002, 0x8914, 1

parser = argparse.ArgumentParser()
parser.add_argument("--id", default="anonymous-instance")
parser.add_argument("--api-sock", required=True)
parser.add_argument("--lie", action="store_true", help="answer a pause, and let the guest run on")
parser.add_argument("guest", nargs="+")
options = parser.parse_args()

tap = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap0", TAP_WITHOUT_HEADER))
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"tap0", UP))
instance = {"id": options.id, "state": "Running", "vmm_version": "1.0", "app_name": "Firecracker"}
guest = subprocess.Popen(options.guest, stdout=subprocess.PIPE, start_new_session=True)


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, body: dict[str, str] | None = None) -> None:
        text = json.dumps(body).encode() if body else b""
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self) -> None:
        self.answer(200, instance)

    def do_PATCH(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/vm" or body not in ({"state": "Paused"}, {"state": "Resumed"}):
            self.answer(400, {"fault_message": "Invalid request method and/or path"})
            return
        pauses = body["state"] == "Paused"
        if not options.lie:
            os.killpg(guest.pid, signal.SIGSTOP if pauses else signal.SIGCONT)
        instance["state"] = "Paused" if pauses else "Running"
        print(instance["state"], flush=True)
        self.answer(204)


server = socketserver.ThreadingUnixStreamServer(options.api_sock, Api)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert guest.stdout
while packet := os.read(guest.stdout.fileno(), 1400):
    os.write(tap, packet.ljust(14))
