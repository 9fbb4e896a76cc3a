"""Text to tokens and back, by sacremoses's English rules, with letter case kept."""

import unicodedata
from functools import cache

from sacremoses import MosesDetokenizer, MosesTokenizer

# Moses knows "don't" only with the typewriter's marks, which word processors replace.
PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class _Tokenizer(MosesTokenizer):
    """The library builds these two sets at every full stop, which is most of its time."""

    _lower, _letters = frozenset(MosesTokenizer.IsLower), frozenset(MosesTokenizer.IsAlpha)

    def islower(self, text: str) -> bool:
        return self._lower.issuperset(text)

    def isanyalpha(self, text: str) -> bool:
        return not self._letters.isdisjoint(text)


_tokenizer = cache(_Tokenizer)


def tokenize(text: str) -> list[str]:
    """
    >>> tokenize("I don't know, Mr. Smith...")
    ['I', 'don', "'t", 'know', ',', 'Mr.', 'Smith', '...']
    """
    plain = unicodedata.normalize("NFC", text).translate(PLAIN_QUOTES)
    return _tokenizer().tokenize(plain, escape=False)


def detokenize(spaced: str) -> str:
    """
    >>> detokenize("I don 't know .")
    "I don't know."
    """
    return MosesDetokenizer().detokenize(spaced.split(), unescape=False)
