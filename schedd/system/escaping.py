"""Making a job's output safe to show, quickly enough for every byte of a log."""

import re

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")
_PLAIN_ASCII = bytes([9, 10, *range(32, 127)])
_ESCAPES = {
    # Listing the characters that stay as they are halves the time that `translate` takes.
    **{code: chr(code) for code in _PLAIN_ASCII},
    **{code: f"\\x{code:02x}" for code in range(0x7F) if code not in _PLAIN_ASCII},
    **{code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), *range(0x2028, 0x202F))},
    **{code: f"\\u{code:04x}" for code in range(0x2066, 0x206A)},
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
    0x7F: "\\x7f",
    0x0D: "\\r",
}


def escaped(text: str) -> str:
    """Spell out control codes, but for tab and newline, and bytes that were not UTF-8."""
    if text.isascii():
        unsafe = bool(text.encode().translate(None, _PLAIN_ASCII))
    else:
        unsafe = bool(_UNSAFE.search(text))
    return text.translate(_ESCAPES) if unsafe else text
