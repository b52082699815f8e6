"""Seeded damage to values, to their encodings and to bytes."""

import struct

# Each is at or just past some limit or rule.
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 8, 23, 24, 255, 256, 2**16, 2**32, 2**53 - 1, 2**53, 1 - 2**53, -(2**53)),
    *(2**64 - 1, 0.0, -0.0, 1.0, 8.0, 0.5, 5e-324, 2.0**53 - 1, 2.0**53, 1e300, float("inf"), float("nan")),
    *("", "0", "1", "8", " ", "\0", "\n", "é", "😀", "\ufeff", "\ufeffid", "\uffff", "\ud83d", "\ude00", "x" * 300),
    *("__proto__", "constructor", "toString", "length", "toJSON", b"", b"id", [], {}, [[]], [0], {"": None}),
]


def words_of(value):
    """Every key and text in `value`."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return sorted({word for item in value for word in words_of(item)})
    return [value] if isinstance(value, str) else []


def mutate_value(rng, value, words):
    """A copy of `value` with one change somewhere in it."""
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        copy = value.copy()
        key = rng.choice(list(copy)) if isinstance(copy, dict) else rng.randrange(len(copy))
        roll = rng.random()
        if roll < 0.8:
            copy[key] = mutate_value(rng, copy[key], words)
        elif roll < 0.87:
            del copy[key]
        elif isinstance(copy, dict):
            copy[rng.choice(words)] = rng.choice((copy[key], _any_value(rng, words)))
        else:
            copy.insert(rng.randrange(len(copy) + 1), rng.choice((copy[key], _any_value(rng, words))))
        return copy
    roll = rng.random()
    if roll < 0.02:
        for _ in range(rng.randrange(58, 67)):
            value = [value] if rng.random() < 0.5 else {"k": value}
        return value
    if roll < 0.4 and isinstance(value, str):
        at = rng.randrange(len(value) + 1)
        return value[:at] + rng.choice(("", *'4aAg-\n"{}\\é😀\ud83d')) + value[at + rng.randrange(2) :]
    return _any_value(rng, words)


def _any_value(rng, words):
    return rng.choice(words if rng.random() < 0.3 else ODD_VALUES)


def mutate_bytes(rng, data):
    at = rng.randrange(len(data) + 1)
    match rng.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + rng.randbytes(1) + data[at:]
        case 2:
            return data[:at] + data[at + rng.randint(1, 4) :]
        case 3 if at < len(data):
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return data[:at] + rng.randbytes(1) + data[at + 1 :]


# A tag, a bignum, short floats, undefined, a simple value, indefinite lengths, a break and a reserved head.
_FOREIGN_ITEMS = [bytes.fromhex(item) for item in "c100 c24101 f93c00 fa3f800000 f7 f820 9fff bfff 7fff ff 1c".split()]  # noqa: SIM905


def loose_cbor(rng, value, oddness):
    """CBOR as another encoder might write it, or worse: each item is unusual with a chance of `oddness`."""
    odd = oddness and rng.random() < oddness
    if odd and rng.random() < 0.1:
        return rng.choice(_FOREIGN_ITEMS)
    if isinstance(value, str | bytes):
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        return _head(rng, 3 if isinstance(value, str) else 2, len(data), odd) + data
    if isinstance(value, dict):
        pairs = list(value.items())
        if odd and pairs:
            key, item = rng.choice(pairs)
            pairs += rng.choice(([], [], [(key, item)], [(rng.choice(ODD_VALUES), item)]))
            rng.shuffle(pairs)
        items = [loose_cbor(rng, half, oddness) for pair in pairs for half in pair]
        return _head(rng, 5, len(pairs), odd) + b"".join(items)
    if isinstance(value, list):
        return _head(rng, 4, len(value), odd) + b"".join([loose_cbor(rng, item, oddness) for item in value])
    if value is None or isinstance(value, bool):
        return {False: b"\xf4", True: b"\xf5", None: b"\xf6"}[value]
    if isinstance(value, float) or (odd and rng.random() < 0.5):
        return b"\xfb" + struct.pack(">d", value)
    return _head(rng, int(value < 0), ~value if value < 0 else value, odd)


def _head(rng, major, argument, padded):
    if argument < 24 and not padded:
        return bytes([major << 5 | argument])
    powers = [power for power in range(4) if argument < 256 ** (1 << power)]
    power = rng.choice(powers) if padded else powers[0]
    return bytes([major << 5 | 24 + power]) + argument.to_bytes(1 << power)
