"""Node and headless Chromium, as things that call JavaScript functions.

Each fetches its tasks from a server of its own on the loopback address, which also serves a folder.
"""

import base64
import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

PROGRAMS = {"node": ("node",), "chromium": ("chromium", "chromium-browser", "google-chrome")}
_AGENT = Path(__file__).with_name("agent.js").read_text()
_PATIENCE_SECONDS = 300
_CHROMIUM = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class JavaScriptError(Exception):
    """Its arguments are the error's name and its message."""


class Engine:
    def __init__(self, name: str, root: Path, isolated: bool, in_worker: bool) -> None:
        self.name, self.root, self.isolated, self.in_worker = name, root, isolated, in_worker
        self.tasks: queue.Queue[bytes] = queue.Queue()
        self.answers: queue.Queue[bytes] = queue.Queue()
        self.origin = ""

    def __call__(self, function: str, *arguments: object) -> Any:
        """`function` is source text. NumPy's flat arrays go there and back as typed arrays."""
        module = f"data:text/javascript,{quote(f'export default {function}')}"
        task = {"module": module, "arguments": arguments}
        self.tasks.put(json.dumps(task, default=_encode).encode())
        return self.answer()

    def answer(self) -> Any:
        answer = json.loads(self.answers.get(timeout=_PATIENCE_SECONDS), object_hook=_decode)
        if "error" in answer:
            raise JavaScriptError(*answer["error"])
        return answer.get("result")

    def served(self, path: Path) -> str:
        return f"{self.origin}/{quote(path.relative_to(self.root).as_posix())}"

    def url(self, path: Path) -> str:
        """The one that this engine imports the file by."""
        return path.as_uri() if self.name == "node" else self.served(path)


def find(name: str) -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS[name])), None)


@contextmanager
def start(
    name: str, root: Path, isolated: bool = True, in_worker: bool = False
) -> Iterator[Engine]:
    """The last two are about Chromium's page: whether it may share memory, and where tasks run."""
    engine = Engine(name, root, isolated, in_worker)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, engine)) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        engine.origin = f"http://127.0.0.1:{server.server_port}"
        log = None if name == "node" else subprocess.DEVNULL
        process = subprocess.Popen(_command(engine, profile), stderr=log, process_group=0)
        threading.Thread(target=_report_end, args=[process, engine], daemon=True).start()
        try:
            engine.answer()
            yield engine
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            engine.tasks.put(b"null")
            server.shutdown()


def _report_end(process: subprocess.Popen[bytes], engine: Engine) -> None:
    error = "Exit", f"{engine.name} ended with status {process.wait()}"
    engine.answers.put(json.dumps({"error": error}).encode())


def _command(engine: Engine, profile: str) -> list[str]:
    program = find(engine.name) or engine.name
    if engine.name == "node":
        (script := Path(profile, "agent.mjs")).write_text(f"{_AGENT}; serve('{engine.origin}')")
        return [program, str(script)]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    return [program, *_CHROMIUM, *as_root, f"--user-data-dir={profile}", f"{engine.origin}/.page"]


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, engine: Engine, *arguments: Any) -> None:
        self.engine = engine
        with suppress(ConnectionError):
            super().__init__(*arguments, directory=engine.root)

    def do_GET(self) -> None:
        if self.path == "/.page":
            worker = "<script>new Worker('.agent', { type: 'module' })</script>"
            page = worker if self.engine.in_worker else "<script type=module src=.agent></script>"
            self._send("text/html", f"<body>{page}".encode())
        elif self.path == "/.agent":
            self._send("text/javascript", f"{_AGENT}; serve('/')".encode())
        else:
            super().do_GET()

    def do_POST(self) -> None:
        self.engine.answers.put(self.rfile.read(int(self.headers["Content-Length"])))
        self._send("application/json", self.engine.tasks.get())

    def end_headers(self) -> None:
        if self.engine.isolated:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_: object) -> None:
        pass

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _encode(array: np.ndarray) -> dict[str, str]:
    name = f"{'Big' * (array.dtype.kind in 'iu' and array.itemsize == 8)}{array.dtype.name.title()}"
    return {"array": f"{name}Array", "base64": base64.b64encode(array.tobytes()).decode()}


def _decode(value: dict[str, Any]) -> object:
    if value.keys() != {"array", "base64"}:
        return value
    dtype = value["array"].removeprefix("Big").removesuffix("Array").lower()
    return np.frombuffer(base64.b64decode(value["base64"]), dtype)
