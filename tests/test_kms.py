"""AWS KMS against moto, and transit against a real Vault, both on loopback."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest
from botocore.stub import Stubber

from privrag import (
    KMS,
    AuthenticationError,
    InvalidTypeError,
    InvalidValueError,
    Key,
    KMSError,
    KnowledgeBase,
)
from privrag.kms import AWSKMS, VaultTransit
from tests.support.kms import Moto, VaultServer
from tests.support.needs import need

SECRET, HERE = bytes(range(32)), {"privrag:vault": "00", "privrag:user": "11"}


def start_vault():
    return VaultServer(need(shutil.which("vault"), "HashiCorp Vault"))


@pytest.fixture(scope="module")
def moto():
    server = Moto()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def aws(moto):
    return moto.client()


@pytest.fixture(scope="module")
def hashicorp():
    server = start_vault()
    yield server
    server.stop()


def aws_key(client):
    return client.create_key()["KeyMetadata"]["Arn"]


def transit_key(client, **options):
    name = os.urandom(6).hex()
    client.secrets.transit.create_key(name, **options)
    return name


@pytest.fixture(params=["aws", "transit", "transit, derived", "transit, chacha"])
def new_kms(request):
    """Makes a credential on a new key of the service."""
    if request.param == "aws":
        client = request.getfixturevalue("aws")
        return lambda: AWSKMS(client, aws_key(client))
    client = request.getfixturevalue("hashicorp").client()
    options = {
        "derived": "derived" in request.param,
        "key_type": "chacha20-poly1305" if "chacha" in request.param else "aes256-gcm96",
    }
    return lambda: VaultTransit(client, transit_key(client, **options))


def test_as_master_and_as_a_vaults_credential(new_kms, url, scheme):
    master, first, second = new_kms(), new_kms(), new_kms()
    with KnowledgeBase.create(url, master) as kb:
        kb.create_vault("alice", first, scheme).add(["text"], [[1, 0]])
    with KnowledgeBase.open(url, master) as kb:
        kb.unlock("alice", first).rekey(second)
        kb.rekey(first)
    with KnowledgeBase.open(url, first) as kb:
        assert kb.unlock("alice", second).search([1, 0])[0].text == "text"
        for user, credential in [("nobody", second), ("alice", Key.generate())]:
            with pytest.raises(AuthenticationError):
                kb.unlock(user, credential)


def test_the_service_binds_the_context(new_kms):
    kms = new_kms()
    ciphertext = kms.encrypt(SECRET, HERE)
    assert kms.decrypt(ciphertext, dict(reversed(HERE.items()))) == SECRET
    assert kms.decrypt(ciphertext, HERE | {"privrag:vault": "01"}) is None
    assert kms.decrypt(ciphertext, {}) is None
    for damaged in (ciphertext[:-4] + b"AAAA", ciphertext[:12], b"\xff\0junk"):
        assert kms.decrypt(damaged, HERE) is None


def test_each_of_several_keys_opens_the_vault(new_kms, kb):
    """Moto, like AWS across accounts, denies access where the first trapdoor is another key's."""
    first, second = new_kms(), new_kms()
    kb.create_vault("alice", first).add_credential(second, "second")
    for kms in (first, second):
        assert kb.unlock("alice", kms).credentials() == ["default", "second"]


def test_a_credential_shows_nothing_and_refuses_pickling(new_kms):
    kms = new_kms()
    assert repr(kms) == f"<privrag.{type(kms).__name__}>"
    with pytest.raises(InvalidTypeError):
        pickle.dumps(kms)


def test_the_context_names_the_vault_and_not_the_user(moto, kb):
    client, contexts = moto.client(), []
    client.meta.events.register(
        "provide-client-params.kms.Encrypt",
        lambda params, **_: contexts.append(params["EncryptionContext"]),
    )
    kms = AWSKMS(client, aws_key(client))
    for user in ("alice", "bob"):
        kb.create_vault(user, kms)
    assert len({context["privrag:vault"] for context in contexts}) == 2
    assert "alice" not in str(contexts) and b"alice".hex() not in str(contexts)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("IncorrectKeyException", AuthenticationError),
        ("InvalidCiphertextException", AuthenticationError),
        ("ThrottlingException", KMSError),
        ("AccessDeniedException", KMSError),
        ("KMSInternalException", KMSError),
        ("KeyUnavailableException", KMSError),
    ],
)
def test_aws_answers_that_moto_does_not_give(aws, kb, code, error):
    kms = AWSKMS(aws, aws_key(aws))
    kb.create_vault("alice", kms)
    for user in ("alice", "nobody"):
        with Stubber(aws) as stubber:
            stubber.add_client_error("decrypt", code)
            with pytest.raises(error, match=code if error is KMSError else "wrong credential"):
                kb.unlock(user, kms)


def test_a_disabled_aws_key_shuts_a_warm_vault_until_it_is_enabled(aws, kb):
    arn, spare = aws_key(aws), AWSKMS(aws, aws_key(aws))
    kb.create_vault("alice", AWSKMS(aws, arn)).add_credential(spare, "spare")
    aws.disable_key(KeyId=arn)
    with pytest.raises(KMSError, match="DisabledException"):
        kb.unlock("alice", AWSKMS(aws, arn))
    assert kb.unlock("alice", spare).count() == 0
    aws.enable_key(KeyId=arn)
    assert kb.unlock("alice", AWSKMS(aws, arn)).count() == 0


def test_another_tenants_aws_key_opens_nothing(aws, kb):
    kb.create_vault("alice", AWSKMS(aws, aws_key(aws)))
    with pytest.raises(KMSError, match="AccessDenied"):  # moto's word for IncorrectKeyException
        kb.unlock("alice", AWSKMS(aws, aws_key(aws)))


@pytest.mark.parametrize("service", ["aws", "transit"])
def test_an_outage_is_named_and_changes_nothing(service, url, key):
    server = Moto() if service == "aws" else start_vault()
    try:
        client = server.client()
        if service == "aws":
            kms = AWSKMS(client, aws_key(client))
        else:
            kms = VaultTransit(client, transit_key(client))
        kb = KnowledgeBase.create(url, kms)
        vault = kb.create_vault("alice", kms)
        vault.add_credential(key, "recovery")
        if service == "transit":
            client.sys.seal()
            with pytest.raises(KMSError, match="sealed"):
                kb.unlock("alice", kms)
    finally:
        server.stop()
    with kb:
        for attempt in (
            lambda: KnowledgeBase.open(url, kms),
            lambda: kb.unlock("alice", kms),
            lambda: kb.unlock("nobody", kms),
            lambda: kb.create_vault("bob", kms),
            lambda: kb.rekey(kms),
            lambda: vault.rekey(kms),
            lambda: vault.add_credential(kms, "again"),
        ):
            with pytest.raises(KMSError, match="Connection"):
                attempt()
        vault.add(["an open handle needs no KMS"], [[1, 0]])
        assert kb.users() == ["alice"]
        assert kb.unlock("alice", key).credentials() == ["default", "recovery"]


def test_transit_tells_a_wrong_key_from_a_wrong_set_up(hashicorp, kb):
    client = hashicorp.client()
    name = transit_key(client)
    kb.create_vault("alice", VaultTransit(client, name))
    with pytest.raises(AuthenticationError):
        kb.unlock("alice", VaultTransit(client, transit_key(client)))
    for kms, cause in [
        (VaultTransit(client, "missing"), "key not found"),
        (VaultTransit(client, name, "unmounted"), "no handler"),
        (VaultTransit(hashicorp.client("expired-token"), name), "permission denied"),
    ]:
        with pytest.raises(KMSError, match=cause) as raised:
            kb.unlock("alice", kms)
        assert "expired-token" not in str(raised.value) and hashicorp.TOKEN not in str(raised.value)
    with pytest.raises(KMSError, match="non-AEAD"):
        kb.create_vault("bob", VaultTransit(client, transit_key(client, key_type="rsa-2048")))


def test_transit_throttling(hashicorp, kb):
    client = hashicorp.client()
    client.sys.enable_secrets_engine("transit", path="busy")
    client.secrets.transit.create_key("key", mount_point="busy")
    kms = VaultTransit(client, "key", mount_point="busy/")
    kb.create_vault("alice", kms)
    client.sys.create_or_update_quota("slow", rate=1, path="busy", interval="1h")
    with pytest.raises(KMSError, match="rate limit"):
        for _ in range(3):
            kb.unlock("alice", kms)


def test_transit_rotation_and_retirement(hashicorp, kb):
    client = hashicorp.client()
    kms = VaultTransit(client, name := transit_key(client))
    kb.create_vault("alice", kms)
    kb.create_vault("bob", kms)
    client.secrets.transit.rotate_key(name)
    kb.unlock("alice", kms).add_credential(kms, "version 2")
    client.secrets.transit.update_key_configuration(name, min_decryption_version=2)
    assert kb.unlock("alice", kms).count() == 0
    with pytest.raises(KMSError, match="too old"):
        kb.unlock("bob", kms)


def test_a_token_needs_both_permissions_and_no_more(hashicorp, kb, vault, key):
    client = hashicorp.client()
    name = transit_key(client)

    def allowed(*actions):
        paths = {f"transit/{action}/{name}": {"capabilities": ["update"]} for action in actions}
        client.sys.create_or_update_policy(name, {"path": paths})
        token = client.auth.token.create(policies=[name])["auth"]["client_token"]
        return VaultTransit(hashicorp.client(token), name)

    with pytest.raises(KMSError, match="permission denied"):
        vault.rekey(allowed("encrypt"))
    kb.unlock("alice", key).rekey(kms := allowed("encrypt", "decrypt"))
    assert kb.unlock("alice", kms).count() == 0


def _time_out(*_):
    raise TimeoutError("words that privrag must not repeat")


@pytest.mark.parametrize(
    ("encrypt", "decrypt"),
    [
        (_time_out, _time_out),
        (bytes, _time_out),
        (bytes, lambda data: data[::-1]),
        (bytes.hex, bytes.fromhex),
        (lambda data: data * 4000, lambda data: data[:32]),
    ],
)
def test_a_faulty_kms_cannot_lock_a_user_out(kb, key, encrypt, decrypt):
    class Faulty(KMS):
        def encrypt(self, plaintext, context):
            return encrypt(plaintext)

        def decrypt(self, ciphertext, context):
            return decrypt(ciphertext)

    with pytest.raises(KMSError) as raised:
        kb.create_vault("alice", key).rekey(Faulty())
    assert "words" not in str(raised.value)
    assert kb.unlock("alice", key).count() == 0


def test_bad_arguments_fail_at_construction(aws, hashicorp):
    client = hashicorp.client()
    for kind, arguments in [
        (AWSKMS, (client, "k")),
        (VaultTransit, (aws, "k")),
        (AWSKMS, (aws, 1)),
    ]:
        with pytest.raises(InvalidTypeError):
            kind(*arguments)
    with pytest.raises(InvalidValueError):
        VaultTransit(client, "")


def test_neither_client_library_is_imported():
    code = "import sys, privrag.kms; assert not {'boto3', 'botocore', 'hvac'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
