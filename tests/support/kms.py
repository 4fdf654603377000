"""Throwaway key management services on loopback: moto for AWS KMS, and a Vault dev server.

Each has `environment`, which points a default client at it, and `client()`, which needs none.
"""

import logging
import os
import subprocess
import tempfile
import time

from tests.support.postgres import free_port


class Moto:
    def __init__(self):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._server.start()
        self.url = f"http://127.0.0.1:{self._server.get_host_and_port()[1]}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self):
        """A KMS client with dummy credentials that never retries."""
        from unittest.mock import patch

        import boto3
        from botocore.config import Config

        with patch.dict(os.environ, self.environment):
            return boto3.Session("testing", "testing", region_name="us-east-1").client(
                "kms",
                endpoint_url=self.url,
                config=Config(retries={"total_max_attempts": 1}, proxies={}),
            )

    def stop(self):
        self._server.stop()


class VaultServer:
    """`program` is the path of HashiCorp's `vault`. The transit engine is enabled."""

    TOKEN = "throwaway-root-token"

    def __init__(self, program):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self.environment = {"VAULT_ADDR": self.url, "VAULT_TOKEN": self.TOKEN}
        self._home = tempfile.TemporaryDirectory(prefix="privrag-vault-")
        options = [f"-dev-listen-address={address}", f"-dev-root-token-id={self.TOKEN}"]
        self._process = subprocess.Popen(
            [program, "server", "-dev", "-dev-no-store-token", *options],
            env={"HOME": self._home.name, "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._enable_transit()
        except BaseException:
            self.stop()
            raise

    def _enable_transit(self):
        from hvac.exceptions import VaultError

        deadline = time.monotonic() + 60
        while True:
            try:
                return self.client().sys.enable_secrets_engine("transit")
            except (OSError, VaultError):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def client(self, token=TOKEN):
        import hvac

        client = hvac.Client(self.url, token)
        client.session.trust_env = False  # no proxy
        return client

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._home.cleanup()
