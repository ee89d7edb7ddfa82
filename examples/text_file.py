"""What the examples that read a file share."""

import codecs
import gzip
import sys
import zlib
from pathlib import Path


def read_lines(file: Path) -> list[bytes]:
    """The lines of a plain or gzipped file, with no byte order mark and no LF, CRLF or CR."""
    try:
        content = file.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        sys.exit(f"{file}: cannot be read: {error}")
    if b"\0" in content:
        sys.exit(f"{file}: it is UTF-16, or not text; save it as text in UTF-8")
    return content.removeprefix(codecs.BOM_UTF8).splitlines()
