"""A small web on loopback: HTTPS under many names, and a company proxy that leads to it.

    web.py FOLDER HOST...

Prints the two ports, serves FOLDER/files, and logs each request to FOLDER/log. It writes its
authority to FOLDER/ca.pem, and connects to nothing but itself.
"""
import base64
import json
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

FOLDER = Path(sys.argv[1])
LOCK = threading.Lock()
RESUMED = threading.Semaphore(0)


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if not self.headers["transfer-encoding"]:
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def record(self):
        scheme, _, token = (self.headers["authorization"] or "").partition(" ")
        seen = {
            "method": self.command,
            "host": self.headers["host"],
            "path": self.path,
            "credential": base64.b64decode(token).decode() if scheme == "Basic"
            else token or self.headers["x-api-key"] or "",
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": self.read_body().decode(errors="replace"),
        }
        with LOCK, open(FOLDER / "log", "a") as log:
            print(json.dumps(seen), file=log)
        return seen

    def reply(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        seen, url = self.record(), urlsplit(self.path)
        file = FOLDER / "files" / unquote(url.path).lstrip("/")
        if url.path == "/echo":
            self.reply(200, json.dumps(seen).encode())
        elif url.path == "/events":
            self.stream(url.query.split(","), seen["credential"])
        elif url.path == "/resume":
            RESUMED.release()
            self.reply(200, b"")
        elif url.path.startswith("/private/") and not seen["credential"]:
            self.reply(401, b"")
        elif url.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", "https://other.example.test" + url.path.removeprefix("/moved"))
            self.send_header("Content-Length", 0)
            self.end_headers()
        elif file.is_dir():
            self.reply(200, (file / "index.html").read_bytes(), "text/html")
        elif file.exists():
            self.reply(200, file.read_bytes())
        else:
            self.reply(404, b"")

    do_POST = do_PUT = do_GET

    def stream(self, pauses, text):
        """An event, and one more after each pause.

        A pause is a number of seconds, or `wait`, which lasts until a request for /resume.
        `drop` breaks the connection.
        """
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number, pause in enumerate(["0", *pauses]):
            if pause == "drop":
                self.close_connection = True
                return
            if pause == "wait":
                RESUMED.acquire()
            else:
                time.sleep(float(pause))
            event = f"data: {number} {text}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


class CompanyProxy(Site):
    def do_CONNECT(self):
        self.record()
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with socket.create_connection(site.server_address) as server:
            other = {server: self.connection, self.connection: server}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)


def tls_context(hosts):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ",".join(f"DNS:{host}" for host in hosts)
    for options in [
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        ("-subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}"),
    ]:
        subprocess.run(f"{new} {options}".split(), cwd=FOLDER, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "site.pem", FOLDER / "site.key")
    return context


site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
site.socket = tls_context(sys.argv[2:]).wrap_socket(
    site.socket, server_side=True, do_handshake_on_connect=False
)
plain = ThreadingHTTPServer(("127.0.0.1", 0), CompanyProxy)
print(site.server_port, plain.server_port, flush=True)
threading.Thread(target=plain.serve_forever, daemon=True).start()
site.serve_forever()
