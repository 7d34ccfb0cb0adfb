"""Opening buckets."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import earl_ray
from earl_ray import locations
from earl_ray.store.store import Store

OUTAGE_SECONDS = 20


def test_a_call_to_gcs_gives_up_during_an_outage(monkeypatch):
    started = time.monotonic()

    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            # The outage ends, so that this test does too if the limit is lost.
            self.send_error(503 if time.monotonic() - started < OUTAGE_SECONDS else 404)

    monkeypatch.setattr(locations, "_GCS_RETRY_SECONDS", 0.1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(earl_ray.InputError, match="Cannot use"):
                Store(f"gs://anonymous@bucket/store?scheme=http&endpoint_override=127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
    assert time.monotonic() - started < OUTAGE_SECONDS
