"""Decompression that a false size or a bomb can't turn against the machine."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import zstandard

from anygfx.binary.region import Region
from anygfx.errors import BadBinary

# GPU code shrinks 12 to 25 times, and more with many like targets. Only a bomb gets near this.
_MOST_RATIO = 400
_ALWAYS_PLAUSIBLE_BYTES = 32 << 20
_LARGEST_WINDOW_LOG = 31
_ZSTD_LEVEL = 3  # as clang's bundler has it


def most_plausible_size(packed_bytes: int) -> int:
    return max(_ALWAYS_PLAUSIBLE_BYTES, packed_bytes * _MOST_RATIO)


def refuse_bomb(packed_bytes: int, raw_bytes: int) -> None:
    if raw_bytes > most_plausible_size(packed_bytes):
        raise BadBinary(
            f"a decompression bomb or a false size: {packed_bytes} bytes claim to unpack to {raw_bytes}"
        )


def inflate(packed: Region, most_bytes: int) -> tuple[bytearray, int]:
    """A zlib stream's content, and how many bytes the stream takes."""
    stream, raw, used = zlib.decompressobj(), bytearray(), 0
    try:
        for chunk in packed.chunks():
            raw += stream.decompress(chunk, most_bytes + 1 - len(raw))
            _refuse_excess(raw, most_bytes)
            used += len(chunk)
            if stream.eof:
                return raw, used - len(stream.unused_data)
    except zlib.error as error:
        raise BadBinary(f"the compressed data is damaged: {error}") from error
    raise BadBinary("the compressed data is cut short")


def unzstd(packed: Region, most_bytes: int) -> tuple[bytearray, int]:
    """A Zstandard frame's content, and how many bytes the frame takes."""
    raw = bytearray()
    try:
        stream = zstandard.ZstdDecompressor(max_window_size=1 << _LARGEST_WINDOW_LOG).decompressobj()
        used = 0
        for piece in _small_pieces(packed):
            raw += stream.decompress(piece)
            _refuse_excess(raw, most_bytes)
            used += len(piece)
            if stream.eof:
                return raw, used - len(stream.unused_data)
    except zstandard.ZstdError as error:
        raise BadBinary(f"the compressed data is damaged: {error}") from error
    raise BadBinary("the compressed data is cut short")


def zstd(raw: bytes) -> bytes:
    """The window spans the whole input, so that a second copy of a code object costs almost nothing."""
    settings = zstandard.ZstdCompressionParameters.from_level(
        _ZSTD_LEVEL,
        source_size=len(raw),
        window_log=min(max(len(raw).bit_length(), 10), _LARGEST_WINDOW_LOG - 1),
        enable_ldm=True,
        write_content_size=True,
    )
    return zstandard.ZstdCompressor(compression_params=settings).compress(raw)


def _small_pieces(packed: Region) -> Iterator[bytes]:
    # The decoder takes no limit on its output, and four bytes can stand for 128 KiB.
    for chunk in packed.chunks():
        for offset in range(0, len(chunk), 1024):
            yield chunk[offset : offset + 1024]


def _refuse_excess(raw: bytearray, most_bytes: int) -> None:
    if len(raw) > most_bytes:
        raise BadBinary(f"a decompression bomb or a false size: the data unpacks past {most_bytes} bytes")
