"""A folder, S3 and GCS, for tests that must hold on all three. The servers are on loopback."""

import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

from tests.support.processes import free_port, listens, started, wait_for

# For a test that only a folder can run, or whose subject does not depend on the place.
in_a_folder = pytest.mark.parametrize("place", ["folder"], indirect=True)


class Place:
    """An empty folder or prefix. It is read and written through Arrow alone, as by a user's own tools.

    `address` has {} in the place of a name.
    """

    def __init__(self, address):
        self._address = address
        root = address.format("")
        self.filesystem, self._root = (fs.LocalFileSystem(), root) if root[0] == "/" else fs.FileSystem.from_uri(root)
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)

    def __truediv__(self, name):
        return Place(self._address.format(name + "/{}"))

    def __str__(self):
        """What a user would type."""
        return self._address.replace("/{}", "")

    def path(self, name=""):
        return f"{self._root.rstrip('/')}/{name}".rstrip("/")

    def write(self, name, content):
        if self.is_local:
            Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)
        with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
            file.write(content)

    def read(self, name):
        with self.filesystem.open_input_stream(self.path(name), compression=None) as file:
            return file.read()

    def delete(self, name):
        self.filesystem.delete_file(self.path(name))

    def names(self):
        """All its files, without the lock."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path(), allow_not_found=True, recursive=True))
        files = (entry for entry in entries if entry.is_file and entry.base_name != ".lock")
        return {entry.path.removeprefix(self.path() + "/") for entry in files}

    def contents(self):
        return {name: self.read(name) for name in self.names()}

    def copy_in(self, folder):
        """Upload a local folder's files. As most tools do, it writes no marker for a folder."""
        for path in folder.rglob("*"):
            if path.is_file():
                self.write(path.relative_to(folder).as_posix(), path.read_bytes())
        return self

    def table(self, name="trials"):
        """A table of the store here, as plain pandas reads it."""
        return pd.read_parquet(self.path(name), filesystem=self.filesystem)


@dataclass
class S3:
    key: str
    secret: str
    port: int

    def uri(self, path, secret=None):
        options = f"endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        return f"s3://{self.key}:{secret or self.secret}@{path}?{options}"

    def filesystem(self):
        return fs.S3FileSystem(
            access_key=self.key,
            secret_key=self.secret,
            endpoint_override=f"127.0.0.1:{self.port}",
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
        )


@contextmanager
def s3_server(folder):
    """SeaweedFS, with one bucket called results."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the PATH")
    # Each part also listens 10,000 ports higher.
    ports = {part: free_port(spare_above=10_000) for part in ("master", "volume", "filer", "s3")}
    server = S3("test-access-key", "test-secret-key", ports["s3"])
    identity = {
        "name": "test",
        "credentials": [{"accessKey": server.key, "secretKey": server.secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        "weed",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=20",
        "-volume.minFreeSpace=0",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{part}.port={port}" for part, port in ports.items()]
    # By default the server spends much of its time collecting garbage.
    with started(command, folder / "log", cwd=folder, env={**os.environ, "GOGC": "800"}):
        wait_for(lambda: listens(server.port))
        server.filesystem().create_dir("results")
        yield server
