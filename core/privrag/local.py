"""An embedding model that runs in this process, so that no text leaves the machine."""

import os
from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from privrag import inputs
from privrag.errors import StorageError
from privrag.extras import requires_extra

# onnxruntime reads this when it is imported, and reports to Microsoft unless it is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

with requires_extra("local"):
    import huggingface_hub
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSION = 384
MAX_TOKENS = 256
"""The model reads this many tokens of a text, its own start and end marks included."""

# The application may register the model with fastembed too, and a name can be taken only once.
_ALIAS = "privrag/all-MiniLM-L6-v2"
_WEIGHTS = "onnx/model.onnx"
_FILES = [_WEIGHTS, "config.json", "tokenizer.json", "tokenizer_config.json"]
_BATCH = 32

TextEmbedding.add_custom_model(_ALIAS, PoolingType.MEAN, True, ModelSource(hf=MODEL), DIMENSION)


def _fetch(cache: Path) -> Path:
    """The folder with the model's files. Only a cache that lacks one causes a download."""
    cached = [huggingface_hub.try_to_load_from_cache(MODEL, name, cache) for name in _FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[-1])).parent
    try:
        paths = [huggingface_hub.hf_hub_download(MODEL, name, cache_dir=cache) for name in _FILES]
    except Exception as error:
        raise StorageError(
            f"could not download the embedding model {MODEL} from Hugging Face into {cache} "
            f"({type(error).__name__}): check the network and that the folder is writable, "
            "or set PRIVRAG_MODEL_DIR to a copy of that folder from another machine"
        ) from error
    return Path(paths[-1]).parent


def _encodable(text: str) -> str:
    """The tokenizer takes UTF-8, which has no lone surrogates."""
    return text if text.isascii() else text.encode(errors="ignore").decode()


class LocalEmbedder:
    """all-MiniLM-L6-v2 on ONNX Runtime, for English text. Safe to share between threads.

    The first use downloads the model into `cache_dir`, which defaults to `PRIVRAG_MODEL_DIR`,
    then the user's cache folder. After that it makes no network call.
    """

    def __init__(self, cache_dir: str | os.PathLike[str] | None = None) -> None:
        chosen = cache_dir or os.environ.get("PRIVRAG_MODEL_DIR")
        cache = Path(chosen or platformdirs.user_cache_path("privrag") / "models").expanduser()
        folder = _fetch(cache)
        try:
            model: Any = TextEmbedding(
                _ALIAS, str(cache), cuda=False, specific_model_path=str(folder)
            )
        except Exception as error:
            raise StorageError(
                f"the embedding model in {folder.parents[1]} does not load "
                f"({type(error).__name__}): delete that folder to download it again"
            ) from error
        self._model, tokenizer = model, model.model.tokenizer
        self._counter = copy(tokenizer)
        self._counter.no_truncation()
        self._counter.no_padding()
        # The model's tokenizer file cuts at 128, half of what the model was published with.
        tokenizer.enable_truncation(max_length=MAX_TOKENS)

    def embed(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """One vector of length 1 for each text, from its first `MAX_TOKENS` tokens."""
        given = [_encodable(text) for text in inputs.strings(texts, "texts")]
        # fastembed sorts the texts by length, so that batches need little padding.
        vectors = self._model.embed(given, batch_size=_BATCH)
        return np.fromiter(vectors, np.dtype((np.float32, DIMENSION)), len(given))

    def count_tokens(self, text: str) -> int:
        """A text is embedded whole if this is at most `MAX_TOKENS`."""
        return len(self._counter.encode(_encodable(text)).ids)
