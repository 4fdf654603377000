"""Split text into the terms that keyword search matches, and pick out a query's codes."""

import re
import unicodedata
from itertools import pairwise

import tantivy

_BEYOND_ASCII = re.compile("[^\0-\x7f](?:[\0-\x7f]{0,16}+[^\0-\x7f]++)*+")
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")
_SURROGATES = re.compile("[\ud800-\udfff]")
# Thai, Lao, kana, Han and Hangul, in which spaces do not mark off words.
_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
_UNSPACED = re.compile(f"[{_SCRIPTS}]+")

_PART = rf"[^\W_{_SCRIPTS}]++"
# Parts are joined by a sign, or, between digits, by a few characters as in (2023)京01民初123.
_JOINT = rf"[-./:_#\u2010-\u2015\u2212]|(?<=\d)[(){_SCRIPTS}]{{1,6}}(?=\d)"
_COMPOUND = re.compile(rf"{_PART}(?:(?:{_JOINT}){_PART})*+")
_DIGIT = re.compile(r"\d")
_LETTER_THEN_DIGIT = re.compile(r"[^\W\d_][\W_]?\d")
_AMOUNT = re.compile(r"(?:\d+\.\d+|\d+000)\D*")

_FILLERS = (
    "a about am an and any are as at be been being but by can could did do does for from had has "
    "have how i if in into is it its me my no not of on or our s should so some such t than that "
    "the their them then there these they this those to was we were what when where which who "
    "whom why will with would you your"
)
# A word in capitals, such as WHO or IT, is no filler.
_FILLER = re.compile(
    rf"\b(?:{'|'.join(f'{word}|{word.capitalize()}' for word in _FILLERS.split())})\b"
)

ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(tantivy.Filter.lowercase())
    .filter(tantivy.Filter.ascii_fold())
    .filter(tantivy.Filter.stemmer("english"))
    .build()
)


def _characters_and_pairs(run: re.Match[str]) -> str:
    return f" {' '.join([*run[0], *map(''.join, pairwise(run[0]))])} "


def _folded(text: str) -> str:
    """Without accents, and with one form for each letter and digit."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", _SURROGATES.sub(" ", text)))
    return unicodedata.normalize("NFC", text.casefold())


def _prepared_stretch(stretch: re.Match[str]) -> str:
    return _UNSPACED.sub(_characters_and_pairs, _folded(stretch[0]))


def prepared(text: str) -> str:
    """The text as `ANALYZER` should see it."""
    return text if text.isascii() else _BEYOND_ASCII.sub(_prepared_stretch, text)


def terms(text: str) -> list[str]:
    return ANALYZER.analyze(prepared(text))


def query_terms(text: str) -> list[str]:
    """The terms without English fillers, unless there is nothing else."""
    return terms(_FILLER.sub(" ", unicodedata.normalize("NFC", text))) or terms(text)


def _is_code(word: str, alone: bool) -> bool:
    digits = len(_DIGIT.findall(word))
    if alone:
        return digits > 0
    if _LETTER_THEN_DIGIT.search(word):
        return digits >= 3
    return digits >= 5 and not _AMOUNT.fullmatch(word)


def codes(text: str) -> list[tuple[str, ...]]:
    """The terms of each identifier, such as E11.9 or 1:23-cv-456, but not 5-year or 2.5mg."""
    if not _DIGIT.search(text):
        return []
    found = _COMPOUND.findall(_folded(text))
    distinct = dict.fromkeys(found)
    sequences = [tuple(terms(word)) for word in distinct if _is_code(word, len(found) == 1)]
    return list(dict.fromkeys(filter(None, sequences)))
