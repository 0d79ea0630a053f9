#!/usr/bin/env python3
"""Writes a static registry with the package `greet` for each package manager.

write_registries.py DIRECTORY

The registry of NAME is for https://NAME.example.test/NAME/. It needs `dpkg-deb` and Git.
"""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def pypi():
    wheel = "greet-1.0-py3-none-any.whl"
    files = {
        "greet.py": "",
        "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
        "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greet-1.0.dist-info/RECORD": "",
    }
    write(f"pypi/greet/{wheel}", zipped(files))
    write("pypi/greet/index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')


def npm():
    manifest = {"name": "greet", "version": "1.0.0"}
    write("npm/greet.tgz", tarred({"package/package.json": json.dumps(manifest)}))
    version = manifest | {"dist": {"tarball": "https://npm.example.test/npm/greet.tgz"}}
    listing = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    write("npm/greet", json.dumps(listing))


def cargo():
    manifest = '[package]\nname = "greet"\nversion = "1.0.0"\n'
    crate = tarred({"greet-1.0.0/Cargo.toml": manifest, "greet-1.0.0/src/lib.rs": ""})
    write("cargo/files/greet/1.0.0/download", crate)
    write("cargo/config.json", json.dumps({"dl": "https://cargo.example.test/cargo/files"}))
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    write("cargo/gr/ee/greet", json.dumps(entry))


def go():
    module = "module example.test/greet\n"
    prefix = "go/example.test/greet/@v/v1.0.0"
    write(f"{prefix}.info", json.dumps({"Version": "v1.0.0"}))
    write(f"{prefix}.mod", module)
    write(f"{prefix}.zip", zipped({"example.test/greet@v1.0.0/go.mod": module}))


def maven():
    write(
        "maven/test/greet/1.0/greet-1.0.pom",
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
        "<artifactId>greet</artifactId><version>1.0</version><packaging>pom</packaging></project>",
    )


def apt():
    control = "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: a\n"
    with tempfile.TemporaryDirectory() as root:
        write(f"{root}/greet/DEBIAN/control", control)
        Path("apt").mkdir()
        subprocess.run(["dpkg-deb", "--build", f"{root}/greet", "apt/greet.deb"], check=True)
    package = Path("apt/greet.deb").read_bytes()
    digest = hashlib.sha256(package).hexdigest()
    write("apt/Packages", f"{control}Filename: greet.deb\nSize: {len(package)}\nSHA256: {digest}\n")


def git():
    script = """git init -q git; cd git
    git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m greet
    git update-server-info"""
    subprocess.run(["sh", "-ec", script], check=True)


os.chdir(sys.argv[1])
for write_registry in (pypi, npm, cargo, go, maven, apt, git):
    write_registry()
