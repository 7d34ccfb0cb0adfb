"""The part of Google Cloud Storage's JSON API that Arrow's client calls, on loopback.

As on GCS, a bucket is a flat list of objects. Folders exist only as the starts of names.
"""

import itertools
import json
import re
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "results"
# GCS gives 1,000 entries at a time. With fewer, a test's listings have several pages too.
PAGE = 50


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        # By name: the content and the metadata.
        self.objects = {}
        # By id: the name, and the bytes so far.
        self.uploads = {}
        self._generations = itertools.count(1)

    def put(self, name, content):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        metadata = {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": str(len(content))}
        metadata |= {"generation": str(next(self._generations)), "timeCreated": now, "updated": now}
        self.objects[name] = bytes(content), metadata
        return metadata

    def page(self, query):
        """With a delimiter, the names that go on past it are given as `prefixes`, and not as `items`."""
        prefix, delimiter, entries = query.get("prefix", ""), query.get("delimiter"), {}
        for name, (_, metadata) in self.objects.copy().items():
            if not name.startswith(prefix):
                continue
            start, cut, rest = name[len(prefix) :].partition(delimiter) if delimiter else (name, "", "")
            if cut:
                entries[prefix + start + cut, "prefixes"] = prefix + start + cut
            if not cut or (not rest and query.get("includeTrailingDelimiter") == "true"):
                entries[name, "items"] = metadata
        left = [key for key in sorted(entries) if key > tuple(json.loads(query.get("pageToken") or "[]"))]
        page = {"kind": "storage#objects"}
        for name, kind in left[:PAGE]:
            page.setdefault(kind, []).append(entries[name, kind])
        return page | ({"nextPageToken": json.dumps(left[PAGE - 1])} if left[PAGE:] else {})


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def serve(self):
        url = urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, *path = map(unquote, url.path.partition("/storage/v1/b/")[2].split("/"))
        stored = self.server.objects.get(path[1]) if path[1:] else None
        if bucket != BUCKET or (path[1:] and not stored):
            return self.reply(404, {"error": {"code": 404, "message": "Not Found"}})
        match self.command, path:
            case "GET", []:
                self.reply(200, {"kind": "storage#bucket", "name": BUCKET})
            case "GET", ["o"]:
                self.reply(200, self.server.page(query))
            case "GET", ["o", _] if query.get("generation", stored[1]["generation"]) != stored[1]["generation"]:
                self.reply(404, {"error": {"code": 404, "message": "Not Found"}})
            case "GET", ["o", _] if query.get("alt") == "media":
                self.download(*stored)
            case "GET", ["o", _]:
                self.reply(200, stored[1])
            case "DELETE", ["o", name]:
                self.server.objects.pop(name, None)
                self.reply(204, b"")
            case "POST", ["o", _, "rewriteTo", "b", _, "o", target]:
                sizes = dict.fromkeys(("totalBytesRewritten", "objectSize"), stored[1]["size"])
                self.reply(200, {"done": True, "resource": self.server.put(target, stored[0]), **sizes})
            case "POST", ["o"] if query["uploadType"] == "resumable":
                upload = uuid.uuid4().hex
                self.server.uploads[upload] = query.get("name") or json.loads(body)["name"], bytearray()
                self.reply(200, b"", {"Location": f"http://{self.headers['Host']}{url.path}?upload_id={upload}"})
            case "PUT", ["o"]:
                self.upload(query["upload_id"], body)
            case _:
                self.reply(400, {"error": {"code": 400, "message": f"Not served here: {self.command} {self.path}"}})

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def download(self, content, metadata):
        headers = {"x-goog-generation": metadata["generation"]}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(200, content, headers)
        start, stop = int(wanted[1]), min(int(wanted[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return self.reply(416, b"")
        self.reply(206, content[start:stop], {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"})

    def upload(self, upload, body):
        """The object appears only with the last part, which is the one that gives the size."""
        name, content = self.server.uploads[upload]
        content += body
        if self.headers["Content-Range"].endswith("/*"):
            return self.reply(308, b"", {"Range": f"bytes=0-{len(content) - 1}"} if content else {})
        del self.server.uploads[upload]
        self.reply(200, self.server.put(name, content))

    def reply(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        # The client hangs up on a download once it has read enough.
        with suppress(ConnectionError):
            super().handle()


@dataclass
class Gcs:
    port: int

    def uri(self, path):
        """Anonymous, so that the client looks for no credentials."""
        return f"gs://anonymous@{path}?scheme=http&endpoint_override=127.0.0.1:{self.port}"


@contextmanager
def gcs_server():
    """A server with one empty bucket. It needs its own process, because Arrow makes some calls holding the GIL."""
    with subprocess.Popen([sys.executable, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Gcs(int(process.stdout.readline()))
        finally:
            process.kill()


if __name__ == "__main__":
    server = Bucket()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    # It ends with the tests, even if they are killed.
    sys.stdin.read()
