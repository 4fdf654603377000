"""Several credentials on one vault."""

import pytest

from privrag import (
    AlreadyExistsError,
    AuthenticationError,
    InvalidTypeError,
    InvalidValueError,
    Key,
    KnowledgeBase,
    NotFoundError,
    Passphrase,
    limits,
)
from tests.support import notes
from tests.support.clients import another_host, dump, refusals
from tests.support.workers import Thread, results


def test_passphrases_as_master_and_beside_a_recovery_key(url, key):
    with KnowledgeBase.create(url, Passphrase("master")) as kb:
        vault = kb.create_vault("alice", Passphrase("caf\u00e9"))
        vault.add_credential(key, "recovery")
        notes.add(vault, "a")
    with KnowledgeBase.open(url, Passphrase("master")) as kb:
        assert notes.held(kb.unlock("alice", Passphrase("cafe\u0301"))) == {"a"}
        kb.unlock("alice", key).remove_credential("default")
        with pytest.raises(AuthenticationError):
            kb.unlock("alice", Passphrase("caf\u00e9"))


def test_adding_and_removing_touch_no_page(url, master, kb, vault, key):
    notes.add(vault, "a")
    pages, spare = dump(url)["privrag_pages"], Key.generate()
    vault.add_credential(spare, "spare")
    with another_host(url, master) as other:
        for credential in (key, spare):
            assert other.unlock("alice", credential).credentials() == ["default", "spare"]
        vault.remove_credential("default")
        for client in (kb, other):
            assert notes.held(client.unlock("alice", spare)) == {"a"}
            with pytest.raises(AuthenticationError):
                client.unlock("alice", key)
    assert notes.held(vault) == {"a"}
    assert dump(url)["privrag_pages"] == pages


def test_removal_ends_the_handles_of_that_credential_for_good(url, master, kb, vault, key):
    lost = Key.generate()
    notes.add(vault, "a0")
    vault.create_group("ward")
    vault.add_credential(lost, "lost")
    with another_host(url, master) as other:
        doomed = [client.unlock("alice", lost) for client in (kb, other)]
        doomed += [handle.group("ward") for handle in doomed]
        kept = other.unlock("alice", key)
        assert [handle.count() for handle in doomed] == [1, 1, 0, 0]
        vault.remove_credential("lost")
        vault.add_credential(lost, "lost")
        for handle in doomed:
            assert refusals(handle, handle.area("notes")) == {AuthenticationError}
        for attempt in (
            lambda: doomed[1].add_credential(Key.generate(), "back door"),
            lambda: doomed[1].remove_credential("default"),
            lambda: doomed[1].rekey(lost),
            lambda: doomed[1].create_group("new"),
            lambda: doomed[1].erase_group("ward"),
            lambda: doomed[3].rekey(),
        ):
            with pytest.raises(AuthenticationError):
                attempt()
        assert notes.held(kept) == notes.held(vault) == {"a0"}


def test_refusals_change_nothing(url, kb, key, monkeypatch):
    vault = kb.create_vault("alice", key)
    before = dump(url)
    monkeypatch.setattr(limits, "CREDENTIALS", 1)
    for error, attempt in [
        (InvalidValueError, lambda: vault.remove_credential("default")),
        (NotFoundError, lambda: vault.remove_credential("other")),
        (AlreadyExistsError, lambda: vault.add_credential(Key.generate(), "default")),
        (InvalidValueError, lambda: vault.add_credential(Key.generate(), "one too many")),
        (InvalidValueError, lambda: vault.add_credential(Key.generate(), "")),
        (InvalidTypeError, lambda: vault.add_credential(key.export(), "text")),
        (InvalidTypeError, lambda: vault.rekey(key.export())),
        (InvalidTypeError, lambda: vault.rekey(key, progress=True)),
        (InvalidTypeError, lambda: kb.rekey(key.export())),
        (AuthenticationError, lambda: kb.create_vault("alice", Key.generate(), exist_ok=True)),
    ]:
        with pytest.raises(error) as raised:
            attempt()
        assert key.export() not in str(raised.value)
    assert dump(url) == before


def test_two_hosts_cannot_remove_the_last_two_credentials(url, master, kb, key):
    def remove_own(vault, label):
        try:
            vault.remove_credential(label)
        except InvalidValueError:
            return False
        return True

    spare = Key.generate()
    with another_host(url, master) as other:
        for user in notes.numbered("user", 5):
            first = kb.create_vault(user, key)
            first.add_credential(spare, "spare")
            racers = [(first, "default"), (other.unlock(user, spare), "spare")]
            assert sorted(results(Thread(remove_own, *racer) for racer in racers)) == [False, True]
            assert len(first.credentials()) == 1
