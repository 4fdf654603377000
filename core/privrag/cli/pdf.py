"""A PDF converter for MarkItDown that keeps the reading order.

MarkItDown's own reads straight across each page, which interleaves the lines of two columns.
This one uses the same parser under the same size limits, but follows the order of the file.
"""

from itertools import pairwise
from typing import Any, BinaryIO

from markitdown import DocumentConverter, DocumentConverterResult, PdfLimits, StreamInfo
from markitdown._pdf_limits import PdfTextParts, pdf_context, read_pdf
from markitdown.converter_utils._pdf import open_pdf
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.page import Page

LIMITS = PdfLimits(max_total_chars=20_000_000, max_output_chars=20_000_000)
# Typesetters leave a gap and no space character. This share of the font's size parts two words.
_WORD_GAP = 0.15


def _separator(above: dict[str, Any], line: dict[str, Any]) -> str:
    """A gap, or an indent after a sentence, starts a paragraph, where chunks are best cut."""
    height = line["bottom"] - line["top"]
    gap = line["top"] - above["bottom"] > height * 0.75
    indent = line["x0"] - above["x0"] > height / 2 and above["text"].endswith((".", "?", "!"))
    return "\n\n" if gap or indent else "\n"


def _text(page: Page) -> str:
    lines = page.extract_text_lines(
        return_chars=False, use_text_flow=True, x_tolerance_ratio=_WORD_GAP
    )
    rest = [_separator(above, line) + line["text"] for above, line in pairwise(lines)]
    return "".join([lines[0]["text"], *rest]) if lines else ""


class PdfConverter(DocumentConverter):
    def convert(
        self, file_stream: BinaryIO, stream_info: StreamInfo, **kwargs: Any
    ) -> DocumentConverterResult:
        with pdf_context(LIMITS), read_pdf(file_stream) as data, open_pdf(data) as document:
            pages = PdfTextParts()
            for page in document.pages:
                pages.append(_text(page))
                page.close()
            return DocumentConverterResult(pages.join())


def is_locked(error: Exception) -> bool:
    """pdfplumber wraps the parser's errors in one of its own."""
    return isinstance(error.__context__, PDFEncryptionError)
