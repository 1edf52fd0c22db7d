"""The main token, which stays on this machine, and the delete-only token, which goes to the droplet."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wavelens.cloud import chisel
from wavelens.cloud.store import cloud_folder, read_record, write_record
from wavelens.runtime.errors import UsageError, WavelensError

TOKENS_PAGE = "https://cloud.digitalocean.com/account/api/tokens"
SCOPES = (
    "droplet:create, droplet:read, droplet:update, droplet:delete, tag:create, tag:read, tag:delete, ssh_key:create, "
    "ssh_key:read, sizes:read, regions:read, image:read and actions:read"
)
NO_TOKEN = (
    f"No DigitalOcean API token is configured. Make one at {TOKENS_PAGE}, then give it to the cloud toolset "
    f"or `wavelens gpu configure`, or set DIGITALOCEAN_TOKEN. It needs {SCOPES}."
)


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    source: str


def main_token() -> Token | None:
    return next(_main_tokens(), None)


def delete_token() -> Token | None:
    return next(_tokens(("WAVELENS_DO_DELETE_TOKEN",), "delete_token"), None)


def required_token() -> Token:
    if token := main_token():
        return token
    raise WavelensError(NO_TOKEN)


def checked(secret: str, source: str) -> Token:
    if not re.fullmatch(r"[\w.~+/=-]{1,1000}", secret.strip(), re.ASCII):
        raise UsageError(f"{source} does not hold a token. Copy it again, without quotes or spaces.")
    return Token(secret.strip(), source)


def save_tokens(**secrets: str) -> None:
    write_record(tokens_path(), (read_record(tokens_path()) or {}) | secrets)


def tokens_path() -> Path:
    return cloud_folder() / "tokens.json"


def _main_tokens() -> Iterator[Token]:
    yield from _tokens(("CHISEL_DO_TOKEN", "DIGITALOCEAN_TOKEN"), "token")
    if secret := chisel.saved_token():
        yield checked(secret, str(chisel.config_path()))


def _tokens(variables: tuple[str, ...], key: str) -> Iterator[Token]:
    for name in variables:
        if secret := os.environ.get(name, "").strip():
            yield checked(secret, name)
    if secret := (read_record(tokens_path()) or {}).get(key, ""):
        yield checked(secret, str(tokens_path()))
