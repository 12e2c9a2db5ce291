"""The page's server. It listens on loopback, and answers only its own page, at an address that holds a secret."""

import asyncio
import secrets
from collections.abc import Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from tornado import httpserver, netutil, web

from distnoise.errors import DistnoiseError, InputError

if TYPE_CHECKING:
    from distnoise.cleaning.desk import Desk

LOOPBACK = "127.0.0.1"
HOST_NAMES = (LOOPBACK, "localhost")
LONGEST_REQUEST = 100_000
FILES = {
    "": ("page.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Asked(msgspec.Struct):
    number: int = -1
    word: Literal["keep", "accept", "remove", "unsure", "relabel"] | None = None
    new_label: str | None = None


class _Handler(web.RequestHandler):
    def initialize(self, desk: "Desk", secret: str) -> None:
        self._desk, self._secret = desk, secret

    def set_default_headers(self) -> None:
        for name, value in HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        headers, (secret, path) = self.request.headers, self.path_args
        # A link to the page may be followed from anywhere, such as a terminal that runs in a browser.
        followed = not path and headers.get("Sec-Fetch-Dest") == "document"
        if self.request.host_name not in HOST_NAMES:
            self._refuse(403, f"The page answers only at {LOOPBACK}.")
        elif not secrets.compare_digest(secret.encode(), self._secret.encode()):
            self._refuse(403, "Open the whole address that `distnoise review` printed. It changes at each start.")
        elif headers.get("Origin") not in (None, f"http://{self.request.host}") or not (
            followed or headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        ):
            self._refuse(403, "Requests from other pages are refused.")

    def get(self, _: str, path: str) -> None:
        if path not in FILES:
            return self._refuse(404, "There is no such page.")
        name, kind = FILES[path]
        self.set_header("Content-Type", f"{kind}; charset=utf-8")
        self.write((files("distnoise.review.page") / "static" / name).read_bytes())

    async def post(self, _: str, path: str) -> None:
        desk = self._desk
        # The quick steps run here, one at a time. The slow ones must not hold up the next row.
        quick: dict[str, Callable[[], Any]] = {
            "open": desk.opening,
            "decide": lambda: desk.decide(asked.number, asked.word or "", asked.new_label),
            "undo": lambda: desk.undo(None if asked.number < 0 else asked.number),
        }
        slow: dict[str, Callable[[], Any]] = {
            "similar": lambda: desk.similar(asked.number),
            "standing": desk.standing,
            "changes": desk.changes,
            "write": desk.write,
        }
        if path not in quick | slow:
            return self._refuse(404, "There is no such page.")
        try:
            asked = msgspec.json.decode(self.request.body, type=_Asked)
            answer = quick[path]() if path in quick else await asyncio.to_thread(slow[path])
        except (DistnoiseError, msgspec.DecodeError, OSError) as error:
            return self._refuse(500 if isinstance(error, OSError) else 400, str(error))
        self.set_header("Content-Type", "application/octet-stream" if path == "changes" else "application/json")
        self.write(answer if path == "changes" else msgspec.json.encode(answer))

    def _refuse(self, status: int, why: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(why)


async def serve(desk: "Desk", port: int, on_ready: Callable[[str], None]) -> None:
    """Until cancelled. `on_ready` gets the address, and port 0 takes any free one."""
    try:
        sockets = netutil.bind_sockets(port, LOOPBACK)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Choose another --port.") from None
    secret = secrets.token_urlsafe(24)
    routes = [web.url(r"/([^/]*)/?(.*)", _Handler, {"desk": desk, "secret": secret})]
    # The usual log of requests would repeat the secret.
    server = httpserver.HTTPServer(
        web.Application([*routes], log_function=lambda _: None), max_body_size=LONGEST_REQUEST
    )
    server.add_sockets(sockets)
    try:
        on_ready(f"http://{LOOPBACK}:{sockets[0].getsockname()[1]}/{secret}/")
        await asyncio.Event().wait()
    finally:
        server.stop()
