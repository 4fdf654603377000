"""Split text into the terms that keyword search matches."""

import re
import unicodedata
from itertools import pairwise

import tantivy

_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")
_SURROGATES = re.compile("[\ud800-\udfff]")
# Thai, Lao, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f]+"
)
_SEPARATOR = re.compile("[-./:_\u2010-\u2015\u2212]")
_DIGIT_AT_SEPARATOR = re.compile(rf"{_SEPARATOR.pattern}(?:\d|(?<=\d.)\w)")
_COMPOUND = re.compile(rf"(?<![^\W_])[^\W_]++(?:{_SEPARATOR.pattern}[^\W_]++)+")
_JOINER = "\u01c0"
"""A letter to the tokenizer, so a code joined with it stays one term."""

ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(tantivy.Filter.remove_long(256))
    .filter(tantivy.Filter.lowercase())
    .filter(tantivy.Filter.ascii_fold())
    .filter(tantivy.Filter.stopword("english"))
    .filter(tantivy.Filter.stemmer("english"))
    .build()
)


def _characters_and_pairs(run: re.Match[str]) -> str:
    return f" {' '.join([*run[0], *map(''.join, pairwise(run[0]))])} "


def prepared(text: str) -> str:
    """The text as `ANALYZER` should see it. A code like 1:23-cv-456 counts whole and in parts."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", _SURROGATES.sub(" ", text)))
        text = unicodedata.normalize("NFC", text.casefold())
        text = _UNSPACED.sub(_characters_and_pairs, text)
    if not _DIGIT_AT_SEPARATOR.search(text):
        return text
    codes = filter(_DIGIT_AT_SEPARATOR.search, _COMPOUND.findall(text))
    return f"{text} {_SEPARATOR.sub(_JOINER, ' '.join(codes))}"


def terms(text: str) -> list[str]:
    return ANALYZER.analyze(prepared(text))
