"""mesh with every job traced, in the client and in `mesh serve`, and exported by OTLP."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import uvloop

from benchmarks import work
from benchmarks.engine import engine, nats_server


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


async def measure():
    with nats_server() as server:
        async with engine(server.url) as mesh:
            return {"jobs_per_second": await work.best_rate(mesh.job)}


def main():
    from mesh.telemetry.export import exporting

    port = work.free_port()
    with work.running(sys.executable, "-m", __spec__.name, port):
        work.wait_for_port(port)
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"http://127.0.0.1:{port}/v1/traces"
        with exporting():
            print(json.dumps(uvloop.run(measure())))


if __name__ == "__main__":
    if sys.argv[1:]:
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Sink).serve_forever()
    else:
        main()
