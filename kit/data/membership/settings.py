"""The options that the two membership builders share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kit.model.tokenizer import as_tokenizer
from kit.utils.errors import check_count, check_name, check_share, unknown_name

METHODS = ("truncated", "untruncated", "relative")
DTYPES = ("uint32", "uint16")
TOKEN_FILE_TOKENIZER = "allenai/OLMo-2-1124-13B"


@dataclass(frozen=True)
class MiaSettings:
    """The arguments of `kit.data.mia`, in its order."""

    method: str
    sample_size: int
    seed: int
    given_tokenizer: Any
    max_overlap: float | None
    ngram: int
    pool_size: int
    column: str | None
    dtype: str | None
    batch_size: int

    def __post_init__(self) -> None:
        check_name("method", self.method, METHODS)
        if self.dtype not in (None, *DTYPES):
            raise unknown_name("dtype", self.dtype, DTYPES)
        if self.max_overlap is not None:
            check_share("max_overlap", self.max_overlap, zero=False)
        for name in ("sample_size", "pool_size", "ngram", "batch_size"):
            check_count(name, getattr(self, name))
        check_count("seed", self.seed, least=0)

    @cached_property
    def tokenizer(self) -> Any:
        """It is loaded only when it is needed, since the default one is a download."""
        given = self.given_tokenizer
        return as_tokenizer(TOKEN_FILE_TOKENIZER if given is None else given)
