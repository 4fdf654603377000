"""The sealing primitive, identities, and the credentials that need no service."""

import copy
import hmac
import pickle
import traceback

import pytest
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from hypothesis import given
from hypothesis import strategies as st

from privrag import IntegrityError, InvalidTypeError, InvalidValueError, Key, Passphrase
from privrag.crypto import identity, sealing
from privrag.crypto.credentials import make_trapdoor, open_first

KEY, SALT, IV = bytes(range(32)), bytes(range(32, 64)), bytes(range(64, 80))
CONTEXT = b"\0\0\0\x09privrag/1\0\0\0\x04test\0\0\0\x02id"
BINDING = {"privrag:vault": "00"}

# Plaintext: ciphertext and tag. Made with `openssl kdf HKDF`, `openssl enc` and `openssl mac`.
VECTORS = {
    b"": (
        "0f5da8597f2ff7aba87354620e129c01",
        "8508ec9e92780b4ec7e9e68ce1cd816841b338ac5eeb140444e1b9095a0bad86",
    ),
    b"twelve bytes": (
        "ac9a31d45628e92e8efa94a4ee3ade94",
        "a82c963444f9c907ed530e7b81392d4ec2dbd9dc0fc4408ae63c0c488fc455ae",
    ),
    b"thirteen byte": (
        "4923e2abff09fcc4e1d0fbd75f1be746a96c9411f33b670e7ef9b824c979b3de",
        "2dbc62bdc8a64b45b2385af70023307903064b5b800d09f9d81de70b206d287b",
    ),
}
MAC_KEY = bytes.fromhex("66e4931f388ad991035f04e9af9b84ffb245ab2e5335904d79a23cd9d2786d80")
KEY_TEXT = "privrag-key-aaaqeayeaudaocajbifqydiob4ibceqtcqkrmfyydenbwha5dyp3dmku"


@pytest.mark.parametrize("plaintext", VECTORS)
def test_known_answers(plaintext, monkeypatch):
    box = SALT + IV + bytes.fromhex("".join(VECTORS[plaintext]))
    assert sealing.context("test", b"id") == CONTEXT
    assert sealing.unseal(KEY, box, CONTEXT) == plaintext
    monkeypatch.setattr("os.urandom", lambda size: SALT + IV)
    assert sealing.seal(KEY, plaintext, CONTEXT) == box


def test_every_change_to_a_box_its_key_or_its_context_fails():
    box = sealing.seal(KEY, b"thirteen byte", CONTEXT)
    flipped = [box[:i] + bytes([box[i] ^ 1]) + box[i + 1 :] for i in range(len(box))]
    cut = [part for i in range(len(box)) for part in (box[:i], box[i + 1 :])]
    swapped = box[:48] + box[64:80] + box[48:64] + box[80:]
    attempts = [(KEY, bad, CONTEXT) for bad in (*flipped, *cut, swapped, box + bytes(16))]
    attempts += [(SALT, box, CONTEXT), (KEY, box, b""), (KEY, CONTEXT[-1:] + box, CONTEXT[:-1])]
    messages = set()
    for attempt in attempts:
        with pytest.raises(IntegrityError) as raised:
            sealing.unseal(*attempt)
        messages.add(str(raised.value))
    assert len(messages) == 1


@pytest.mark.parametrize("size", [0, 15, 17])
def test_a_true_tag_does_not_save_a_broken_block(size):
    body = SALT + IV + bytes(size)
    tag = hmac.digest(MAC_KEY, len(CONTEXT).to_bytes(4) + CONTEXT + body, "sha256")
    with pytest.raises(IntegrityError):
        sealing.unseal(KEY, body + tag, CONTEXT)


@given(st.binary(max_size=3000))
def test_round_trip_with_a_fresh_salt_and_iv(plaintext):
    one, two = (sealing.seal(KEY, plaintext, CONTEXT) for _ in range(2))
    assert sealing.unseal(KEY, one, CONTEXT) == sealing.unseal(KEY, two, CONTEXT) == plaintext
    assert one[:32] != two[:32] and one[32:48] != two[32:48]


@given(st.integers(1, 2**31))
def test_padding_is_whole_blocks_and_small(length):
    padded = sealing.padded_length(length)
    assert padded % 16 == 0 and length <= padded <= max(length + 15, length * 1.12)
    assert sealing.padded_length(padded) == padded


def test_padding_hides_sizes():
    assert len({len(sealing.seal(KEY, bytes(n), b"")) for n in range(65_533, 67_581, 23)}) == 1


def test_contexts_keep_their_parts_apart():
    splits = [("a", b"bc"), ("ab", b"c"), ("a", b"b", b"c"), ("a", b"bc", b"")]
    assert len({sealing.context(*parts) for parts in splits}) == len(splits)


def test_a_grant_opens_only_for_its_identity_and_context():
    wrapped = identity.wrap(KEY, identity.identity_of(SALT), b"here")
    assert len(wrapped) == 1088 + 32 + len(KEY) + 16  # ML-KEM-768, X25519, the key, the GCM tag
    assert identity.unwrap(wrapped, SALT, b"here") == KEY
    for bad in [(wrapped, KEY, b"here"), (wrapped, SALT, b"there"), (wrapped[:99], SALT, b"here")]:
        with pytest.raises(IntegrityError):
            identity.unwrap(*bad)
    with pytest.raises(IntegrityError):
        identity.wrap(KEY, identity.Identity(b"short", b""), b"here")


def test_a_pin_leads_only_along_endorsements():
    seeds = [bytes([n]) * 32 for n in range(4)]
    first = identity.identity_of(seeds[0])
    second, third = (identity.identity_of(seeds[n], seeds[n - 1]) for n in (1, 2))
    stranger = identity.identity_of(seeds[3], seeds[3])
    assert identity.follow(first.pin, [first, second, third]) == third
    assert identity.follow(second.pin, [stranger, second]) == second
    for line in ([], [second], [first, third], [first, stranger], [first, second, stranger]):
        with pytest.raises(IntegrityError):
            identity.follow(first.pin, line)


def test_a_key_as_people_save_it():
    assert Key(KEY).export() == KEY_TEXT
    for text in (KEY_TEXT, f"\ufeff{KEY_TEXT}\r\n", f"  {KEY_TEXT.upper()}\t"):
        assert Key.parse(text) == Key(KEY)
    assert len({Key.generate(), Key.generate(), Key(KEY), Key.parse(KEY_TEXT)}) == 3


def test_every_slip_in_a_key_is_caught_and_not_quoted():
    for i, character in enumerate(KEY_TEXT):
        for slip in ("", "b" if character == "a" else "a", "0", "é", character * 2):
            with pytest.raises(InvalidValueError, match=r"checksum|not a key") as raised:
                Key.parse(KEY_TEXT[:i] + slip + KEY_TEXT[i + 1 :])
            shown = "".join(traceback.format_exception(raised.value))
            assert KEY_TEXT[14:24] not in shown and KEY_TEXT[-10:] not in shown


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Key(b"short"), InvalidValueError),
        (lambda: Key("x" * 32), InvalidValueError),
        (lambda: Key.parse(KEY_TEXT.encode()), InvalidTypeError),
        (lambda: Key.parse(None), InvalidTypeError),
        (lambda: Passphrase(""), InvalidValueError),
        (lambda: Passphrase(b"bytes"), InvalidTypeError),
        (lambda: Passphrase("words", "fast"), InvalidValueError),
        (lambda: Passphrase("words", {"passes": 1}), InvalidValueError),
    ],
)
def test_bad_credentials_fail_at_construction(make, error):
    with pytest.raises(error):
        make()


def test_a_passphrase_is_normalised_and_otherwise_exact():
    trapdoor = make_trapdoor(Passphrase("caf\u00e9 fi 1 \ud800"), b"secret", BINDING)
    typed_elsewhere = Passphrase("cafe\u0301\u00a0\ufb01 \uff11 \ud800")
    assert open_first(typed_elsewhere, [trapdoor], BINDING) == (trapdoor, b"secret")
    assert open_first(Passphrase("Caf\u00e9 fi 1 \ud800"), [trapdoor], BINDING) is None


@pytest.fixture
def costs(monkeypatch):
    """The passes and KiB that Argon2id is asked for. It then runs at its lowest cost."""
    asked = []

    def cheap(*, iterations, memory_cost, **rest):
        asked.append((iterations, memory_cost))
        return Argon2id(iterations=1, memory_cost=32, **rest)

    monkeypatch.setattr("privrag.crypto.credentials.Argon2id", cheap)
    return asked


def test_the_trapdoor_names_its_profile(costs):
    trapdoor = make_trapdoor(Passphrase("words", "sensitive"), b"secret", BINDING)
    assert open_first(Passphrase("words"), [trapdoor], BINDING)
    assert costs == [(4, 512 * 1024)] * 2


def test_no_stored_byte_sets_a_cost_outside_the_profiles(costs):
    trapdoor = make_trapdoor(Passphrase("words"), b"secret", BINDING)
    for i in range(20):
        for value in {*range(4), 255} - {trapdoor[i]}:
            altered = trapdoor[:i] + bytes([value]) + trapdoor[i + 1 :]
            assert open_first(Passphrase("words"), [altered], BINDING) is None
    assert set(costs) == {(3, 64 * 1024), (4, 512 * 1024)}


def test_an_unknown_user_costs_a_try(costs):
    assert open_first(Passphrase("words"), [], BINDING) is None
    assert len(costs) == 1


def test_a_trapdoor_opens_only_under_its_binding():
    trapdoor = make_trapdoor(Key(KEY), b"secret", BINDING)
    assert open_first(Key(KEY), [b"", b"K", trapdoor[:-1], trapdoor], BINDING)[1] == b"secret"
    assert open_first(Key(KEY), [trapdoor], {"privrag:vault": "01"}) is None


def test_credentials_and_handles_show_nothing_and_refuse_pickling(kb, vault, key):
    handles = [kb, kb.public, vault, vault.area("notes"), vault.create_group("ward")]
    for thing in [key, Passphrase("words"), *handles]:
        assert repr(thing) == str(thing) == f"<privrag.{type(thing).__name__}>"
        assert not hasattr(thing, "__dict__")
        assert copy.deepcopy(thing) is thing
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            with pytest.raises(InvalidTypeError, match="pickle"):
                pickle.dumps({"setting": thing}, protocol)


def test_a_box_is_not_decrypted_before_its_mac_is_checked():
    key, room = sealing.new_key(), memoryview(bytearray(200))
    box = sealing.seal(key, b"secret", b"context")
    with pytest.raises(IntegrityError):
        sealing.Unverified(key, box, b"context").open(room)
    assert not any(room)
