"""Whatever is done to a stored row, a client gets the right result or a PrivRAGError.

Each kind of damage goes to a sample of rows. PRIVRAG_TEST_ROUNDS makes the sample larger.
"""

import itertools
import random
import shutil
from contextlib import suppress

import pytest

from privrag import IntegrityError, KnowledgeBase, PrivRAGError
from tests.support.holder import holding
from tests.support.notes import add, held, numbered, vector
from tests.support.workers import rounds

TABLES = [f"privrag_{name}" for name in ("directory", "heads", "history", "pages", "stores")]
REFUSED = "refused"


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except PrivRAGError:
        return REFUSED


def hits(vault):
    return [(hit.id, hit.text, hit.metadata, hit.source) for hit in vault.search(vector("q"), 99)]


READS = {
    "search": hits,
    "count": lambda vault: vault.count(),
    "chunks": lambda vault: vault.chunks(),
    "area": lambda vault: vault.area("side").items(),
}


class Client:
    """Both users have one key, so nothing but the binding of each row keeps them apart."""

    def __init__(self, url, master, key, state_dir):
        self.kb = attempt(KnowledgeBase.open, url, master, state_dir=state_dir)
        self.vaults = {}
        with suppress(PrivRAGError):
            if self.kb is not REFUSED:
                self.vaults["bob"] = attempt(self.kb.unlock, "bob", key)
                self.vaults["alice"] = alice = self.kb.unlock("alice", key)
                self.vaults["ward"] = alice.group("ward", owner="bob")

    def look(self):
        seen = {}
        for name in ("alice", "bob", "ward"):
            vault = self.vaults.get(name, REFUSED)
            for what, read in READS.items():
                seen[name, what] = REFUSED if vault is REFUSED else attempt(read, vault)
        return seen

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.kb is not REFUSED:
            self.kb.close()


class Scene:
    def __init__(self, url, master, key, scheme, folder, holder):
        self.holder, self._url, self._keys = holder, url, (master, key)
        self._folders = (folder / f"state{number}" for number in itertools.count())
        self._checkpoints = next(self._folders)
        with KnowledgeBase.create(url, master, state_dir=self._checkpoints) as kb:
            alice, bob = (kb.create_vault(user, key, scheme) for user in ("alice", "bob"))
            ward = bob.create_group("ward")
            ward.grant("alice")
            self.past = [holder.dump()]
            vaults = {"a": alice, "b": bob, "w": ward, "p": kb.public}
            for prefix, vault in vaults.items():
                add(vault, *numbered(prefix, 7), size=120)
            alice.area("side").put({"kept": 1, "changed": 2})
            self.past.append(holder.dump())
            for prefix, vault in vaults.items():
                vault.delete([f"{prefix}1"])
                add(vault, *numbered(f"{prefix}new", 3), size=120)
            alice.area("side").put({"changed": 3})
            alice.add_credential(master, "spare")
        self.genuine = holder.dump()
        assert list(self.genuine) == TABLES
        self.warm = self.client()
        self.right = self.warm.look()
        assert REFUSED not in self.right.values()

    def client(self, checkpoints=False):
        folder = self._checkpoints if checkpoints else next(self._folders)
        return Client(self._url, *self._keys, folder)

    def check(self, client, label):
        """Returns how many reads were refused."""
        seen = client.look()
        for read, result in seen.items():
            assert result in (REFUSED, self.right[read]), f"{label}: wrong result of {read}"
        return list(seen.values()).count(REFUSED)

    def survives(self, table, rows, label):
        self.holder.load(self.past[-1])
        with self.client() as behind:
            behind.look()
            self.holder.load(self.genuine | {table: rows})
            # An unchanged head looks like a database that withholds writes, which none can notice.
            if not (table == "privrag_heads" and any(row in self.past[-1][table] for row in rows)):
                self.check(behind, f"{label}, handle that is behind")
        self.check(self.warm, f"{label}, warm handle")
        with self.client() as stranger:
            self.check(stranger, f"{label}, no checkpoint")
        with self.client(checkpoints=True) as cold:
            return self.check(cold, f"{label}, cold client")


@pytest.fixture
def scene(url, master, key, scheme, tmp_path, small_pages):
    KnowledgeBase.create(url, master, collection="other").close()
    with holding(url) as holder:
        holder.load({table: [] for table in holder.tables()})
        scene = Scene(url, master, key, scheme, tmp_path, holder)
        with scene.warm:
            yield scene
            holder.load(scene.genuine)
            for vault in scene.warm.vaults.values():
                vault.verify()
            assert scene.warm.look() == scene.right, "the damage outlived its repair"


def edits(value, pick, postgres):
    if isinstance(value, int):
        yield from (("edited", n) for n in (value + 1, value - 1, -(2**63), 2**63 - 1))
    else:
        at = pick.randrange(len(value) or 1)
        flipped = bytes([(value or b"0")[at] ^ 1 << pick.randrange(8)])
        yield "edited", value[:at] + flipped + value[at + 1 :]
        yield from (("resized", v) for v in (value[:-1], value[:-16], b"", value + bytes(16)))
    if not postgres:  # SQLite stores any type in any column
        yield from (("retyped", v) for v in ("text", 1.5, b"\1" if isinstance(value, int) else 7))


def damage(scene, table, pick):
    """Every way to damage one row or two: its kind, and the table's rows afterwards."""
    rows = scene.genuine[table]
    for row in rows:
        rest = [other for other in rows if other is not row]
        yield "dropped", rest
        for age, dump in enumerate(scene.past):
            for old in dump[table]:
                if old not in rows and row is rows[0]:
                    yield f"replayed from state {age}", [old, *rows]
        for column, value in row.items():
            for how, edited in edits(value, pick, scene.holder.postgres):
                yield f"{column} {how}", [row | {column: edited}, *rest]
        for other in rest:
            others = [third for third in rest if third is not other]
            sealed = [column for column in row if column in ("tag", "sealed", "vectors", "texts")]
            for columns in [*([column] for column in row), sealed]:
                if any(row[column] != other[column] for column in columns):
                    one = row | {column: other[column] for column in columns}
                    two = other | {column: row[column] for column in columns}
                    yield f"{columns} swapped or moved", [one, two, *others]
                    yield f"{columns} swapped or moved", [one, *rest]


@pytest.mark.parametrize("table", TABLES)
def test_a_damaged_row_gives_an_error_or_changes_nothing(scene, scheme, table):
    pick, by_kind = random.Random(scheme + table), {}
    for kind, rows in damage(scene, table, pick):
        by_kind.setdefault(kind, []).append(rows)
    if rounds(1) == 1:  # the schemes share out the kinds, and the slower engine takes fewer
        share = list(by_kind)[scheme == "chain" :: 6 if scene.holder.postgres else 2]
        by_kind = {kind: by_kind[kind] for kind in ("dropped", *share)}
    refusals = [
        scene.survives(table, rows, f"{table}: {kind}")
        for kind, cases in by_kind.items()
        for rows in pick.sample(cases, min(len(cases), rounds(1)))
    ]
    assert any(refusals) or table == "privrag_history"  # up-to-date clients need no history


def test_two_users_whole_vaults_swapped(scene):
    directory = scene.genuine["privrag_directory"]
    one, two = (row["vault"] for row in directory if row["locator"].startswith(b"U"))
    swap = {one: two, two: one}
    scene.holder.load(
        {
            table: [row | {"vault": swap.get(row["vault"], row["vault"])} for row in rows]
            for table, rows in scene.genuine.items()
            if table not in ("privrag_directory", "privrag_stores")
        }
    )
    scene.check(scene.warm, "warm handle")
    with scene.client() as stranger:
        assert scene.check(stranger, "no checkpoint") == len(scene.right)


def test_a_dropped_table_or_a_retyped_column(scene):
    holder, pick = scene.holder, random.Random(0)

    def survives(label):
        scene.check(scene.warm, label)
        with scene.client() as stranger:
            return scene.check(stranger, label)

    for table, (row, *_) in scene.genuine.items():
        holder.run(f"ALTER TABLE {table} RENAME TO aside")
        assert survives(f"no {table}")
        holder.run(f"ALTER TABLE aside RENAME TO {table}")
        for column in pick.sample(list(row), min(len(row), rounds(1))) if holder.postgres else ():
            change = f"ALTER TABLE {table} ALTER {column} TYPE {{0}} USING {column}::{{0}}"
            holder.run(change.format("text"))
            survives(f"{table}.{column} as text")
            holder.run(change.format("bigint" if isinstance(row[column], int) else "bytea"))
    scene.check(scene.warm, "types restored")  # PostgreSQL refuses a prepared statement once


def test_verify_finds_damage_that_a_warm_handle_never_meets(vault, url, small_pages):
    add(vault, *numbered("a", 9), size=120)
    vault.area("side").put({"key": "value"})
    with holding(url) as holder:
        genuine = holder.dump()
        own = genuine["privrag_pages"][0]["vault"]
        for table, column in [("pages", "vectors"), ("pages", "texts"), ("history", "tag")]:
            rows = genuine[table := f"privrag_{table}"]
            for row in (row for row in rows if row["vault"] == own):
                flipped = row | {column: bytes([row[column][0] ^ 1]) + row[column][1:]}
                for damaged in ([flipped, *rows], [other for other in rows if other is not row]):
                    holder.load(genuine | {table: damaged})
                    assert vault.count() == 9
                    with pytest.raises(IntegrityError):
                        vault.verify()


@pytest.mark.parametrize("write", ["add", "delete", "rekey"])
def test_a_write_never_seals_a_replayed_page_as_genuine(kb, vault, url, key, write):
    add(vault, "kept", "doomed", "other")
    with holding(url) as holder:
        old = holder.rows("privrag_pages")
        vault.delete(["doomed"])
        new = holder.rows("privrag_pages")
        holder.load({"privrag_pages": [row | {"version": new[0]["version"]} for row in old]})
        kb.lock("alice")
        vault, before = kb.unlock("alice", key), holder.dump()
        with pytest.raises(IntegrityError):
            {
                "add": lambda: add(vault, "new"),
                "delete": lambda: vault.delete(["other"]),
                "rekey": lambda: vault.rekey(key),
            }[write]()
        assert holder.dump() == before
        holder.load({"privrag_pages": new})
    assert held(vault) == {"kept", "other"}


def test_an_empty_vaults_head_replayed_alone_hides_no_hits(vault, url, master, key, tmp_path):
    with holding(url) as holder:
        empty = holder.rows("privrag_heads")
        add(vault, "a")
        holder.load({"privrag_heads": empty})
    with (
        KnowledgeBase.open(url, master, state_dir=tmp_path / "stranger") as kb,
        pytest.raises(IntegrityError),
    ):
        kb.unlock("alice", key).search(vector("a"))


def test_a_damaged_sqlite_file(tmp_path, master, key, scheme, small_pages):
    path, pick = tmp_path / "kb.db", random.Random(scheme)
    with KnowledgeBase.create(path, master) as kb:
        add(kb.create_vault("alice", key, scheme), *numbered("a", 30), size=120)
        add(kb.public, "p")
        right = hits(kb.unlock("alice", key))
    genuine, outcomes = path.read_bytes(), []
    used = [at for at, byte in enumerate(genuine) if byte]

    def search(copy):
        with KnowledgeBase.open(copy, master) as kb:
            vault = kb.unlock("alice", key)
            found = hits(vault)
            attempt(add, vault, "new")
            return found

    for number in range(10 * rounds(6)):
        damaged = bytearray(genuine)
        at = pick.choice([pick.choice(used), pick.choice(used[:1500]), pick.randrange(100)])
        if number % 5 == 0:
            del damaged[at:]
        else:
            size = pick.choice([1, 1, 8, 4096])
            damaged[at : at + size] = pick.randbytes(size)
        (folder := tmp_path / str(number)).mkdir()
        (folder / "kb.db").write_bytes(damaged)
        outcomes.append(attempt(search, folder / "kb.db"))
        assert outcomes[-1] in (right, REFUSED), f"damage at byte {at}"
        shutil.rmtree(folder)
    assert REFUSED in outcomes
