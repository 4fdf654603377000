import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import platformdirs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privrag import InvalidTypeError, StorageError
from privrag.local import DIMENSION, MAX_TOKENS, LocalEmbedder


@pytest.fixture(scope="module")
def embedder():
    return LocalEmbedder()


@pytest.fixture
def cache(embedder, tmp_path):
    """A copy of the downloaded model."""
    default = platformdirs.user_cache_path("privrag") / "models"
    source = os.environ.get("PRIVRAG_MODEL_DIR", default)
    return shutil.copytree(source, tmp_path / "models", symlinks=True)


def test_meaning_decides_what_is_close(embedder):
    question, near, far = embedder.embed(
        ["Which pills should I swallow?", "Take one tablet of aspirin daily.", "The train is late."]
    )
    assert question @ near > question @ far + 0.2


@settings(max_examples=15)
@given(st.lists(st.text(st.characters(), max_size=60), max_size=6))
def test_a_batch_gives_each_text_its_own_unit_vector(embedder, texts):
    vectors = embedder.embed(iter(texts))
    assert (vectors.shape, vectors.dtype) == ((len(texts), DIMENSION), np.float32)
    for text, vector in zip(texts, vectors, strict=True):
        assert vector @ embedder.embed([text])[0] == pytest.approx(1, abs=1e-4)


def test_reads_exactly_the_first_256_tokens(embedder):
    start = "word " * (MAX_TOKENS - 3)
    assert embedder.count_tokens(start + "cat") == MAX_TOKENS
    assert embedder.count_tokens(start + "cat dog") == MAX_TOKENS + 1
    cat, dog, longer = embedder.embed([start + "cat", start + "dog", start + "cat dog"])
    assert not np.allclose(cat, dog, atol=1e-4)
    assert np.allclose(cat, longer, atol=1e-5)


def test_lone_surrogates_are_passed_over(embedder):
    broken, clean = embedder.embed(["café \ud800menu", "café menu"])
    assert np.allclose(broken, clean, atol=1e-5)
    assert embedder.count_tokens("\udfff") == 2


@pytest.mark.parametrize("texts", ["one text", [None], [b"bytes"]])
def test_refuses_what_is_not_a_list_of_strings(embedder, texts):
    with pytest.raises(InvalidTypeError, match="texts"):
        embedder.embed(texts)


def test_threads_share_it(embedder):
    batches = [[f"note {n}", "word " * n] for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(embedder.embed, batches))
    assert np.allclose(together, [embedder.embed(batch) for batch in batches], atol=1e-5)


def test_a_cached_model_needs_no_network_pytorch_or_telemetry(cache):
    script = """
import os, sys
calls = []
def watch(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        calls.append(event)
        raise OSError
sys.addaudithook(watch)
import huggingface_hub.constants as hub
from privrag.local import LocalEmbedder
print(LocalEmbedder().embed(["x"]).shape, calls, "torch" in sys.modules)
print(hub.HF_HUB_DISABLE_TELEMETRY, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    env = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    env["PRIVRAG_MODEL_DIR"] = str(cache)
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("(1, 384) [] False\nTrue 1\n", "")


def test_a_failed_download_names_the_folder_and_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StorageError, match=r"could not download.*PRIVRAG_MODEL_DIR") as caught:
        LocalEmbedder(tmp_path)
    assert str(tmp_path) in str(caught.value)


def test_a_damaged_model_says_what_to_delete(cache):
    [weights] = cache.glob("*/snapshots/*/onnx/model.onnx")
    weights.unlink()
    weights.write_bytes(b"cut short")
    with pytest.raises(StorageError, match="delete that folder"):
        LocalEmbedder(cache)
