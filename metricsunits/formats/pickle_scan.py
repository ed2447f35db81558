"""A look at a pickle's opcodes before the C unpickler gets them.

Refusing globals is not enough. The unpickler sizes its memo by any index that it meets, allocates any length
that a file declares, and hashes nested tuples recursively, so a few bytes can cost gigabytes, hours or the
stack. A regular expression passes over the common opcodes, and Python looks at the rest.
"""

import pickle
import pickletools
import re

_MAX_LONG_INTEGERS = 1000
_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_TEXT_OR_BYTES = re.compile(r"(SHORT_)?BIN(STRING|UNICODE|BYTES)8?")
# Nine bytes that do nothing, to stand where a FRAME was.
_NO_FRAME = (pickle.PROTO + b"\x04") * 3 + pickle.BININT1 + b"\0" + pickle.POP


def _sized(padding: bytes, below: int) -> bytes:
    return b"(?:%s)" % b"|".join(b"\\x%02x%s.{%d}" % (size, padding, size) for size in range(below))


def _harmless(size: int) -> re.Pattern[bytes]:
    """A run of opcodes that cost no more than their length, in a file of `size` bytes."""
    low = min((size.bit_length() - 1) // 8, 3)
    index = b".{%d}[\\x00-\\x%02x]\\x00{%d}" % (low, min(size >> 8 * low, 255), 3 - low)
    choices = [
        rb"[(02NRabdelsu}\]\x88\x89\x93\x94]+",
        rb"[Khq\x80].",
        rb"G.{8}",
        rb"M..",
        rb"[Jj].{4}",
        rb"\x8a" + _sized(b"", 9),
        rb"[\x8cCU]" + _sized(b"", 64),
        rb"X" + _sized(rb"\x00{3}", 64),
        rb"r" + index,
        # A tuple is allowed only on its way into a stand-in, and those accept no tuple within a tuple.
        rb"[t)\x85-\x87](?=(?:\x94|q.|r.{4}|p[0-9]+\n)?(?:\x95.{8})?[Rb])",
        rb"[IL]-?[0-9]{1,19}L?\n",
        rb"[FSVg][^\n]*\n",
        rb"[ci][^\n]*\n[^\n]*\n",
    ]
    # Bounded, because the matcher keeps a record for each repetition.
    return re.compile(b"(?:%s){0,2000}" % b"|".join(choices), re.DOTALL)


def _argument(data: bytearray, start: int, size: int) -> tuple[int, int]:
    """Where an opcode's argument starts and ends. The end may lie beyond the data."""
    if size == pickletools.UP_TO_NEWLINE:
        return start, data.find(b"\n", start) + 1 or len(data) + 1
    if size in _LENGTH_BYTES:
        body = start + _LENGTH_BYTES[size]
        return body, body + int.from_bytes(data[start:body], "little")
    return start, start + size


def defuse(data: bytearray) -> str | None:
    """Make `data` safe to unpickle, in place, and return what is wrong with it, if anything.

    A STOP takes the place of the first bad opcode, so that the unpickler can still name a refused global
    before it. Frames are blanked, because an opcode across a frame's end would be read in another way.
    """
    harmless = _harmless(len(data))
    position = long_integers = 0
    while True:
        while (match := harmless.match(data, position)) and match.end() > position:
            position = match.end()
        if position >= len(data):
            return f"the pickle is cut short at byte {len(data):,}"
        opcode = _OPCODES.get(data[position])
        name = opcode.name if opcode else ""
        start, end = _argument(data, position + 1, opcode.arg.n if opcode and opcode.arg else 0)
        problem = None
        if name == "STOP":
            return None if end == len(data) else f"byte {end:,}: more data follows the end of the pickle"
        near_a_cut = len(data) - end < 16 and not data.endswith(pickle.STOP)
        if end > len(data) or name == "GLOBAL" or near_a_cut:
            problem = f"the pickle is cut short at byte {len(data):,}"
        elif name == "FRAME":
            data[position:end] = _NO_FRAME
        elif name in ("PUT", "LONG_BINPUT"):
            digits = data[start : end - 1]
            if name != "PUT" or not (digits.isdigit() and len(digits) < 20 and int(digits) <= len(data)):
                problem = f"byte {position:,}: a memo index is larger than the file"
        elif name in ("INT", "LONG", "LONG1") and end - start < 256:
            # These can be chosen to collide as keys, and only a run's parameters ever hold one.
            long_integers += 1
            if long_integers > _MAX_LONG_INTEGERS:
                problem = f"byte {position:,}: more than {_MAX_LONG_INTEGERS:,} integers exceed 64 bits"
        elif not _TEXT_OR_BYTES.fullmatch(name):
            what = "a tuple" if "TUPLE" in name else f"the opcode {name or hex(data[position])}"
            problem = f"byte {position:,}: {what} has no place in a results or VELES pickle"
        if problem:
            data[position:] = pickle.STOP
            return problem
        position = end
