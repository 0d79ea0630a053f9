"""Tests that the API reference and the SDK's version are up to date."""

import tomllib

from support import PROJECT

import reference
import zeroshot


def test_the_reference_is_not_stale():
    advice = "run: python3 sdk/python/reference.py > docs/reference/python-api.md"
    assert (PROJECT / "docs/reference/python-api.md").read_text() == reference.page(), advice


def test_the_version_matches_the_cargo_workspace():
    manifest = tomllib.loads((PROJECT / "Cargo.toml").read_text())
    assert zeroshot.__version__ == manifest["workspace"]["package"]["version"]
