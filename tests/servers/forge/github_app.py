"""Verifies the JWT with which a GitHub App requests an installation token."""

import base64
import json
import subprocess
import tempfile
import time

from web import HttpError


def decode(part):
    return base64.urlsafe_b64decode(part + "==")


def verify(request, key):
    try:
        header, claims, signature = request.credential.split(".")
        signed = f"{header}.{claims}".encode()
        signature = decode(signature)
        header = json.loads(decode(header))
        claims = json.loads(decode(claims))
    except ValueError:
        raise HttpError(401, "A JSON web token could not be decoded") from None
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(signature)
        command = ["openssl", "dgst", "-sha256", "-verify", key, "-signature", file.name]
        is_forged = subprocess.run(
            command, input=signed, capture_output=True, check=False
        ).returncode
    if is_forged or header.get("alg") != "RS256" or request.scheme != "bearer":
        raise HttpError(401, "A JSON web token could not be decoded")
    issued = claims.get("iat")
    expires = claims.get("exp")
    now = time.time()
    if str(claims.get("iss")) != "7":
        raise HttpError(401, "The claim 'iss' is not the id of an App")
    if not isinstance(issued, int) or issued > now:
        raise HttpError(401, "The claim 'iat' must be an integer time in the past")
    if not isinstance(expires, int) or not now < expires <= now + 600:
        raise HttpError(401, "The claim 'exp' must be an integer time in the next ten minutes")
