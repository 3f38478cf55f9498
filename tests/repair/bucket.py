"""As much of S3 as mesh uses, on loopback."""

import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

SECRET = "the-secret-key"


class Bucket(ThreadingHTTPServer):
    """While `refusal` is a status, every request gets that."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Requests)
        self.objects, self.refusal = {}, None


class Requests(BaseHTTPRequestHandler):
    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path).partition("/bucket/")[2], parse_qs(url.query, True)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, text = 200, ""
        if self.server.refusal or "Credential=the-id/" not in self.headers.get("Authorization", ""):
            status = self.server.refusal or 403
        elif self.command == "PUT":
            objects[key] = body
        elif "delete" in query:
            keys = [each.text for each in ElementTree.fromstring(body).findall(".//{*}Key")]
            for each in keys:
                objects.pop(each, None)
                text += f"<Deleted><Key>{each}</Key></Deleted>"
            text = f"<DeleteResult>{text}</DeleteResult>"
        elif "list-type" in query:
            for each in sorted(
                each for each in list(objects) if each.startswith(query["prefix"][0])
            ):
                text += f"<Contents><Key>{each}</Key><Size>1</Size>"
                text += "<LastModified>2030-01-01T00:00:00Z</LastModified></Contents>"
            text = f"<ListBucketResult>{text}</ListBucketResult>"
        elif (text := objects.get(key)) is None:
            status, text = 404, ""
        raw = text if isinstance(text, bytes) else text.encode()
        self.send_response(status)
        self.send_header("Content-Length", len(raw))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(raw)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *arguments):
        pass


@contextmanager
def running_bucket(monkeypatch):
    """With an endpoint and keys of its own, so that the client asks nobody else for either."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Bucket() as bucket:
        settings = {"ENDPOINT": f"http://127.0.0.1:{bucket.server_port}", "ALLOW_HTTP": "true"}
        settings |= {"ACCESS_KEY_ID": "the-id", "SECRET_ACCESS_KEY": SECRET, "REGION": "here"}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=bucket.serve_forever, args=[0.02], daemon=True).start()
        yield bucket
        bucket.shutdown()
