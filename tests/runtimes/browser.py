"""onnxruntime-web's WebAssembly backend in headless Chromium, fed by a server on localhost."""

import os
import shutil
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, Queue

from graphfix import runtimes
from graphfix.runtimes import Failure, Runtime

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphfix")
RELEASE = "1.31.1"
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(*names):
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise Failure(f"{names[0]} is not on PATH")


def install():
    """The `node_modules` with onnxruntime-web, which is fetched once."""
    folder = CACHE / f"web-{RELEASE}"
    if not (folder / "node_modules" / "onnxruntime-web").is_dir():
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run([program("npm"), "install", *options, f"onnxruntime-web@{RELEASE}"], check=True)
    return folder / "node_modules"


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        return str(self.server.files.get(path) or super().translate_path(path))

    def do_POST(self):
        if answer := self.rfile.read(int(self.headers["Content-Length"])):
            self.server.answers.put(answer)
        if (request := self.server.requests.get()) is not None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(request)

    def log_message(self, *_):
        pass


class Browser(Runtime):
    def load(self, path, model):
        if self._process is None:
            self._start()
        self.server.files["/model"] = path
        super().load(path, model)

    def close(self):
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
            self._process = None
            self.server.requests.put(None)
            self.server.shutdown()
            self.server.server_close()
            self.profile.cleanup()

    def _start(self):
        chromium = program("chromium", "chromium-browser", "google-chrome")
        handler = partial(_Handler, directory=install() / "onnxruntime-web" / "dist")
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.server.requests, self.server.answers = Queue(), Queue()
        self.server.files = {
            "/": Path(__file__).with_name("page.html"),
            "/web.mjs": Path(runtimes.__file__).with_name("web.mjs"),
        }
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = [chromium, *FLAGS, f"--user-data-dir={self.profile.name}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root without it.
        command.append(f"http://127.0.0.1:{self.server.server_port}/")
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return self._ask({"version": True})

    def _exchange(self, request):
        self.server.requests.put(request)
        try:
            return self.server.answers.get(timeout=self.patience)
        except Empty:
            self.close()
            raise Failure("the page does not answer") from None
