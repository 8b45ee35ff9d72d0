"""Which test tasks have a close neighbour in training. A gain on those says little about new kinds of task."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping

from rapidfuzz import process
from rapidfuzz.distance import Indel

_LEAST_SHARED = 0.55  # of two tasks' words, in the same order
_SHARE_WITH_A_TEMPLATE_WORD = 0.9
_WORDS_AT_EACH_END = 100  # of a long task
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")  # Chinese and Japanese have no spaces.


def with_a_close_neighbour(test: Mapping[str, str], training: Collection[str]) -> list[str]:
    """Returns the ids of the test tasks whose opening has most of its words in common with one from training."""
    in_training = [_WORD.findall(opening.casefold()) for opening in training]
    spread = Counter(word for words in in_training for word in set(words))
    template = {word for word, count in spread.items() if count > max(1, _SHARE_WITH_A_TEMPLATE_WORD * len(training))}
    letters: dict[str, str] = {}

    def spelled(words: list[str]) -> str:
        """Returns a text with one letter for each word, since texts are compared much faster than lists."""
        own = [word for word in words if word not in template]
        del own[_WORDS_AT_EACH_END:-_WORDS_AT_EACH_END]
        return "".join(letters.setdefault(word, chr(len(letters) % sys.maxunicode)) for word in own)

    known = set(map(spelled, in_training))
    near = []
    for task_id, opening in test.items():
        own = spelled(_WORD.findall(opening.casefold()))
        if own and process.extractOne(own, known, scorer=Indel.normalized_similarity, score_cutoff=_LEAST_SHARED):
            near.append(task_id)
    return near
