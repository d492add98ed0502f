"""onnxruntime-web's WebAssembly backend in headless Chromium, fed by a server on localhost."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, Queue

import numpy as np

from .native import PATIENCE, Failure

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(*names):
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise FileNotFoundError(f"{names[0]} is not on PATH")


def install(release):
    """The folder of onnxruntime-web's scripts, which is fetched once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphfix", f"web-{release}")
    scripts = cache / "node_modules" / "onnxruntime-web" / "dist"
    if not scripts.is_dir():
        options = ["--prefix", cache, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run([program("npm"), "install", *options, f"onnxruntime-web@{release}"], check=True)
    return scripts


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        return str(Path(__file__).with_name("page.html")) if path == "/" else super().translate_path(path)

    def do_POST(self):
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if (job := self.server.jobs.get()) is not None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(job).encode())

    def log_message(self, *_):
        pass


class Browser:
    def __init__(self, release):
        self.chromium = program("chromium", "chromium-browser", "google-chrome")
        self.scripts, self.process = install(release), None
        self.version = f"onnxruntime-web {self._start()['version']}"

    def run(self, model, calls):
        """The outputs of one loaded model for each of several sets of inputs."""
        if self.process is None:
            self._start()
        calls = [{name: _encode(array) for name, array in feeds.items()} for feeds in calls]
        self.server.jobs.put({"model": base64.b64encode(model).decode(), "calls": calls})
        if "error" in (answer := self._answer()):
            raise Failure(answer["error"])
        return [[_decode(**output) for output in outputs] for outputs in answer["results"]]

    def close(self):
        if self.process is not None:
            self.process.terminate()
            self.process.wait()
            self.process = None
            self.server.jobs.put(None)
            self.server.shutdown()
            self.server.server_close()
            self.profile.cleanup()

    def _start(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=self.scripts))
        self.server.jobs, self.server.answers = Queue(), Queue()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = [self.chromium, *FLAGS, f"--user-data-dir={self.profile.name}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root without it.
        command.append(f"http://127.0.0.1:{self.server.server_port}/")
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return self._answer()

    def _answer(self):
        try:
            return self.server.answers.get(timeout=PATIENCE)
        except Empty:
            self.close()
            raise Failure("the page did not answer") from None


def _encode(array):
    return {"type": array.dtype.name, "dims": array.shape, "data": base64.b64encode(array.tobytes()).decode()}


def _decode(type, dims, data):
    return np.frombuffer(base64.b64decode(data), type).reshape(dims)
