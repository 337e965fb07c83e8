"""This module computes the 64-bit HighwayHash that Riegeli uses as its checksum, of which PyPI has no wheel.

A message can only be hashed 32 bytes at a time, so NumPy pays off by working on many messages at once.
"""

from collections.abc import Sequence
from threading import Lock

import numpy as np

_PACKET = 32
_KEY = np.frombuffer(b"Riegeli/records\n" * 2, "<u8")
_MUL0 = np.array([0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3], "<u8")
_MUL1 = np.array([0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377], "<u8")
_START = np.stack([_MUL0 ^ _KEY, _MUL1 ^ (_KEY << 32 | _KEY >> 32), _MUL0, _MUL1])  # v0, v1, mul0, mul1
_ZIPPER = np.array([3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7])  # reorders each 16 bytes
_ONE_AT_A_TIME = Lock()  # two threads in `_absorb` would pass the GIL back and forth at each of its tiny calls
_SLAB_BYTES = 1 << 20  # of packets, gathered at once so that they stay in the cache


def hash_all(messages: Sequence[bytes]) -> list[int]:
    longest_first = sorted(range(len(messages)), key=lambda at: -len(messages[at]))
    messages = [messages[at] for at in longest_first]
    state = np.repeat(_START[:, None], len(messages), axis=1)

    done = 0
    for active in range(len(messages), 0, -1):
        while rounds := min(len(messages[active - 1]) // _PACKET - done, -(-_SLAB_BYTES // (active * _PACKET))):
            lanes = [np.frombuffer(message, f"V{_PACKET}", rounds, done * _PACKET) for message in messages[:active]]
            with _ONE_AT_A_TIME:
                _absorb(state[:, :active], np.stack(lanes, axis=1).view("<u8"))
            done += rounds

    uneven = [at for at, message in enumerate(messages) if len(message) % _PACKET]
    if uneven:
        tails = [messages[at][len(messages[at]) // _PACKET * _PACKET :] for at in uneven]
        part, sizes = np.take(state, uneven, axis=1), np.array([[len(tail)] for tail in tails], np.uint32)
        part[0] += sizes.astype(np.uint64) * 0x1_0000_0001
        halves = part[1].view("<u4")
        halves[:] = halves << sizes | halves >> (32 - sizes)
        _absorb(part, np.frombuffer(b"".join(map(_padded, tails)), "<u8")[None])
        state[:, uneven] = part

    for _ in range(4):
        swapped = state[0][:, [2, 3, 0, 1]]
        _absorb(state, (swapped << 32 | swapped >> 32).reshape(1, -1))
    hashes = np.empty(len(messages), np.uint64)
    hashes[longest_first] = state[:, :, 0].sum(axis=0)
    return hashes.tolist()


def _absorb(state: np.ndarray, packets: np.ndarray) -> None:
    """Update the state [4, messages, 4] in place with each of the packets [rounds, messages * 4]."""
    # In this order, one call serves both halves of a round: `sums` is v1 and v0, and `factors` the earlier v0 and v1.
    lanes, multipliers = state[[0, 1, 0]].reshape(3, -1), state[2:].flatten()
    (earlier, v1, v0), sums, factors = lanes, lanes[1:].reshape(-1), lanes[:2].reshape(-1)
    stored_lows, stored_highs = sums.view("<u4")[::2], factors.view("<u4")[1::2]
    lows, highs, zipped = np.empty_like(sums), np.empty_like(sums), np.empty_like(v0)
    bytes0, bytes1, zipped_bytes = v0.view(np.uint8), v1.view(np.uint8), zipped.view(np.uint8)
    zipper = (np.arange(0, len(bytes0), 16)[:, None] + _ZIPPER).ravel()
    for packet in packets:
        earlier[...] = v0
        sums += multipliers
        v1 += packet
        lows[...], highs[...] = stored_lows, stored_highs
        lows *= highs
        multipliers ^= lows
        bytes1.take(zipper, None, zipped_bytes, "clip")
        v0 += zipped
        bytes0.take(zipper, None, zipped_bytes, "clip")
        v1 += zipped
    state[:] = np.concatenate([v0, v1, multipliers]).reshape(state.shape)


def _padded(tail: bytes) -> bytes:
    odd = len(tail) % 4
    words = tail[: len(tail) - odd]
    if len(tail) >= 16:
        return words.ljust(28, b"\0") + tail[-4:]
    last = bytes([tail[-odd], tail[-odd + odd // 2], tail[-1]]) if odd else b""
    return (words.ljust(16, b"\0") + last).ljust(_PACKET, b"\0")
