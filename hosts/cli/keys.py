"""The commands that make keys, give them to a store, rotate them, and sign a head."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ...audit import signed_head
from ...checkpointers import Key, Sealed
from ...core.errors import InterlockError
from .loading import KEY_VARIABLE, load_key, open_database
from .outputs import OUTPUT_FILE
from .terminal import say

_KEY = "FILE|MODULE:NAME"


def key_option(help: str, *, required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--key", metavar=_KEY, envvar=KEY_VARIABLE, show_envvar=True, required=required, help=help)


def _on_store(command: Callable[..., None]) -> Callable[..., None]:
    """Turn STORE and --key into the open store."""

    @click.argument("store")
    @key_option("The store's key, or the application's key service.", required=True)
    @wraps(command)
    def opened(store: str, key: str, **rest: Any) -> None:
        with closing(Sealed(open_database(store), load_key(key))) as sealed:
            command(sealed, **rest)

    return opened


@click.group()
def keys() -> None:
    """Sign and encrypt a store.

    STORE is a SQLite file or a Postgres URL.
    """


@keys.command()
@click.argument("file", type=OUTPUT_FILE)
def new(file: Path) -> None:
    """Write a new key to a file that only you can read."""
    try:
        _write_durably(file, Key.generate() + "\n", os.O_EXCL)
    except FileExistsError:
        raise InterlockError(f"{file} exists, and may be the only key to a store. Choose another name.") from None
    say(f"Wrote {file}. Keep a copy apart from the store's backups: without it, nothing can be read.")


@keys.command()
@_on_store
def give(store: Sealed) -> None:
    """Sign and encrypt all that a plain store holds.

    What it holds now is taken as true. Stop the workers first, and start them again with Sealed(store, key).
    """
    is_new = store.give_keys()
    say("The store has keys now. Backups made before are still plain." if is_new else "The store has this key already.")
    _print_public_key(store)


@keys.command()
@_on_store
@click.option("--to", metavar=_KEY, required=True, help="The new key, or a key service, which may be the same one.")
def rotate(store: Sealed, to: str) -> None:
    """Encrypt and sign everything again, under a new key.

    Stop the workers first. Auditors need the new public key, and their heads stay good.
    """
    store.rotate(load_key(to))
    say("The store is rotated. Backups made before still need the old key.")
    _print_public_key(store)


@keys.command()
@_on_store
def public(store: Sealed) -> None:
    """Print the public key, with which an auditor checks the store."""
    click.echo(store.public_key)


@keys.command()
@_on_store
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="A head that is there is checked, then replaced.")
def head(store: Sealed, output: Path) -> None:
    """Audit the store, and sign how far it has come.

    Keep the head where the database's keepers cannot change it. Only with a head can an audit see a rollback.
    """
    text = signed_head(store, output.read_text(encoding="utf-8", errors="replace") if output.exists() else None)
    _write_durably(draft := output.with_name(output.name + ".new"), text, os.O_TRUNC)
    draft.replace(output)
    say(f"Wrote {output}.")


def _print_public_key(store: Sealed) -> None:
    say("Its public key, for auditors, is:")
    click.echo(store.public_key)


def _write_durably(path: Path, text: str, flag: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | flag, 0o600), "w", encoding="ascii") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
