"""mesh with every job traced, in the client and in `mesh serve`, and exported by OTLP."""

import os
import sys
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import measure, mesh_driver, work
from mesh.telemetry.export import exporting


class Sink(BaseHTTPRequestHandler):
    """A collector that only takes the bytes, so that its own work is not measured."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@asynccontextmanager
async def start(disk):
    port = work.free_port()
    with work.running(sys.executable, "-m", __spec__.name, "serve", port):
        work.wait_for_port(port)
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"http://127.0.0.1:{port}/v1/traces"
        with exporting():
            async with mesh_driver.start(disk) as driver:
                yield driver


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Sink).serve_forever()
    else:
        measure.main(start)
