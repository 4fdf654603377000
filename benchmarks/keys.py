"""Time each operation on credentials, groups and erasure, and the memory that it takes.

The vault, the group and the public corpus each hold `--chunks` chunks. Every operation runs once,
in a new process that has decrypted nothing. Memory is the rise of that process's resident size.
"""

import argparse
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.data import Data
from privrag import Key, KnowledgeBase, Passphrase, PrivateVault

SCHEMES = ("records", "chain")
PHRASE = "tram orchid nine velvet pond"


class Users(NamedTuple):
    """The owner's own vault is empty, so that each operation works on one large vault."""

    kb: KnowledgeBase
    key: Key
    user: PrivateVault
    owner: PrivateVault


# In an order in which each leaves what the next one needs.
OPERATIONS: dict[str, Callable[[Users], object]] = {
    "Unlock with a key": lambda u: u.kb.unlock("user", u.key),
    "Add a key": lambda u: u.user.add_credential(Key.generate(), "spare"),
    "Remove a credential": lambda u: u.user.remove_credential("spare"),
    "Add a passphrase": lambda u: u.user.add_credential(Passphrase(PHRASE), "passphrase"),
    "Unlock with a passphrase": lambda u: u.kb.unlock("user", Passphrase(PHRASE)),
    "Create a group": lambda u: u.owner.create_group("empty"),
    "Grant": lambda u: u.owner.group("team").grant("user"),
    "Open a group as a member": lambda u: u.user.group("team", "owner"),
    "Re-key a vault": lambda u: u.user.rekey(u.key),
    "Grant to a re-keyed member": lambda u: u.owner.group("team").grant("user"),
    "Re-key a group": lambda u: u.owner.group("team").rekey(),
    "Revoke": lambda u: u.owner.group("team").revoke("user"),
    "Re-key the knowledge base": lambda u: u.kb.rekey(u.key),
    "Erase a group": lambda u: u.owner.erase_group("team"),
    "Erase a user": lambda u: u.kb.erase("user"),
}


def build(url: str, secret: str, scheme: str, folder: Path, chunks: int) -> Iterator[None]:
    key = Key.parse(secret)
    with KnowledgeBase.create(url, key, collection=scheme) as kb:
        team = kb.create_vault("owner", key, scheme).create_group("team")
        vaults = (kb.create_vault("user", key, scheme), team, kb.public)
        for batch in Data(folder).batches(range(chunks)):
            for vault in vaults:
                vault.add(*batch)
    yield None


def measure(url: str, secret: str, scheme: str, name: str) -> Iterator[tuple[float, int]]:
    key, done = Key.parse(secret), threading.Event()
    with KnowledgeBase.open(url, key, collection=scheme) as kb:
        users = Users(kb, key, kb.unlock("user", key), kb.unlock("owner", key))
        sizes = [harness.rss()]

        def watch() -> None:
            while not done.wait(0.005):
                sizes.append(harness.rss())

        threading.Thread(target=watch, daemon=True).start()
        seconds, _ = harness.timed(OPERATIONS[name], users)
        done.set()
        yield seconds, max(*sizes, harness.rss()) - sizes[0]


def run(options: argparse.Namespace, work: Path, results: harness.Results) -> None:
    engine = "PostgreSQL" if options.postgres else "SQLite"
    rows = {name: [name] for name in OPERATIONS}
    for scheme in options.schemes:
        site = options.postgres or str(work / f"{scheme}.db"), Key.generate().export(), scheme
        harness.progress(f"{scheme}: building")
        harness.isolated(build, *site, options.data, options.chunks)
        for name, row in rows.items():
            harness.progress(f"{scheme}: {name}")
            ((seconds, memory),) = harness.isolated(measure, *site, name)
            figure = {"seconds": seconds, "bytes": memory}
            results.put(f"{engine}/{options.chunks}/{scheme}/{name}", figure)
            row += [harness.duration(seconds), f"{memory / 2**20:.0f} MiB"]
    columns = [f"{what}, `{scheme}`" for scheme in options.schemes for what in ("Time", "Memory")]
    title = f"Keys at {options.chunks:,} chunks on {engine}"
    harness.print_table(title, ["Operation", *columns], rows.values())


def main() -> None:
    parser = harness.parser("keys", __doc__)
    parser.add_argument("--chunks", type=int, default=100_000)
    parser.add_argument("--postgres", metavar="URL", help="an empty database, in place of SQLite")
    harness.choose(parser, "--schemes", SCHEMES)
    options = parser.parse_args()
    with harness.workspace(options) as (work, results):
        run(options, work, results)


if __name__ == "__main__":
    main()
