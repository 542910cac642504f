"""A uniform sample of a stream's distinct documents, kept on disk."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator

import numpy as np

from kit.data.membership.documents import SourceDocument


def seeded_hash(seed: int, content: bytes) -> int:
    """63 bits, which is what an SQLite key holds."""
    return int.from_bytes(hashlib.sha256(b"%d:" % seed + content).digest()[:8]) >> 1


class DocumentPool:
    """Holds the `size` documents whose seeded content hashes are lowest.

    That is a uniform sample in one pass which does not depend on the order of the shards, and in
    which copies of a document are one entry. Memory holds only the hashes. The documents are in a
    temporary database, which is deleted however the process ends.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.copies: Counter[int] = Counter()
        self.counts = Counter(read=0, blank=0)
        self._store = sqlite3.connect("")
        self._store.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE pool (key INTEGER PRIMARY KEY, id, body,"
            " code_tokens);"
        )

    def add(self, document: SourceDocument) -> int | None:
        """Offer a document.

        Returns its key whether or not it was kept, or None if it is blank.
        """
        self.counts["read"] += 1
        body = document.body
        if not len(body) or (isinstance(body, str) and body.isspace()):
            self.counts["blank"] += 1
            return None
        content = body.encode() if isinstance(body, str) else body.tobytes()
        key = seeded_hash(self.seed, content)
        if key in self.copies:
            self.copies[key] += 1
        elif len(self.copies) < self.size or key < self._highest_key():
            tokens = None if document.code_tokens is None else json.dumps(document.code_tokens)
            row = (key, document.id, body if isinstance(body, str) else content, tokens)
            self._store.execute("INSERT INTO pool VALUES (?, ?, ?, ?)", row)
            self.copies[key] = 1
            if len(self.copies) > self.size:
                self.remove(self._highest_key())
        return key

    def _highest_key(self) -> int:
        return self._store.execute("SELECT max(key) FROM pool").fetchone()[0]

    def remove(self, key: int) -> None:
        del self.copies[key]
        self._store.execute("DELETE FROM pool WHERE key = ?", (key,))

    def __getitem__(self, key: int) -> SourceDocument:
        query = "SELECT id, body, code_tokens FROM pool WHERE key = ?"
        name, body, tokens = self._store.execute(query, (key,)).fetchone()
        body = body if isinstance(body, str) else np.frombuffer(body, "<u4")
        return SourceDocument(name, body, json.loads(tokens or "null"))

    def shuffled_keys(self, name: str) -> Iterator[int]:
        """The keys in an order that the seed and `name` decide, whatever NumPy's version."""
        keys = np.fromiter(self.copies, np.uint64)
        odd = np.uint64(seeded_hash(self.seed, name.encode()) | 1)
        return map(int, keys[np.argsort(keys * odd)])

    def summary(self) -> dict[str, int]:
        sampled = len(self.copies)
        return {**self.counts, "sampled": sampled, "copies": self.copies.total() - sampled}

    def close(self) -> None:
        self._store.close()
