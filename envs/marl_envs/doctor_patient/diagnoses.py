"""Whether an answer names a disease. Rules over words decide, and no model does."""

import re
from collections.abc import Sequence
from functools import lru_cache

from marl_envs.doctor_patient import disease_names as tables
from marl_envs.doctor_patient.lexicon import fold, stem
from marl_envs.verifiers.text import overlap

Words = frozenset[str]

_MAX_DETAIL, _MAX_NOUNS = 6, 2
"""How many words an answer may add, and how many of them may be other than adjectives and organs."""
_FILLER = frozenset(
    """an and appears are as at based be best by case caused clinical consistent diagnosed diagnosis due final for from
    has have he in indicates is it its likely most my of on or patient possible possibly presumed probable probably
    mellitus s she suffering suffers suggest suggests suspect suspected symptoms the their think this to type with
    you your""".split()
)
_LETTERED = r"(?:hepatitis|hemophilia|influenza|type|group|vitamin|protein) "
_ARTICLE = re.compile(rf"({_LETTERED}(?:a|i)\b)|\b(?:a|i)\b")  # "a" and "I" count only in names such as "hepatitis A"
_BRITISH = re.compile(r"(?<=[a-z])ae(?=[mdc])|\boe(?=[sd])|(?<=rrh)oe|(?<=\bc)oe(?=l)")
_BRACKETS = re.compile(r"\(([^()]*)\)")
_DETAIL = re.compile(
    r"(?<=\w)\W+(?:due to|caused by|secondary to|induced by|because|from|following|after|(?<!consistent )with|without"
    r"|which)\b.*| - .*|\. \w+ \w+ \w+ .*"
)
_HEDGE = re.compile(r"\b(?:or|versus|vs)\b|/")
_SEVERAL = re.compile(r"[,&+]|\band\b")
_EXCLUSION = re.compile(
    r"\b(?:no|not|never|neither|nor|unlikely|rul(?:e|ed|ing) out|exclud\w+|except|but|rather|instead)\b|n't\b"
)
_ADJECTIVE = re.compile(r".+(?:al|ic|ive|ous|ary|ory|ed|ar|ent|ant|oid|ile|ing)|\d+|.")
_OPTION_LETTER = re.compile(
    r"(?:(?:the )?(?:option|answer|diagnosis)(?: is|:)? )?\(?([a-z])(?:[).:]+(?:\s+|$)|\s+-\s+|\s+(?=\()|$)(.*)"
)


@lru_cache(maxsize=2**12)
def _plain(text: str) -> str:
    """Lower-case words in American spelling, with no punctuation or possessives."""
    text = _BRITISH.sub("e", re.sub(r"'s\b", "", fold(text))).replace("tumour", "tumor")
    return " ".join(re.findall(r"[^\W_]+", text))


_ROWS = [line.split(" | ") for line in tables.NAMES.strip().splitlines()]
_USUAL_NAME = {_plain(name): row[0] for row in _ROWS for name in row}
_ANY_NAME = re.compile(rf"\b(?:{'|'.join(sorted(_USUAL_NAME, key=len, reverse=True))})\b")
_USUAL_WORD = {word: line.split()[0] for line in tables.WORDS.strip().splitlines() for word in line.split()}


def _stems(text: str) -> Words:
    return frozenset(map(stem, text.split()))


_GENERIC, _DEGREES, _ORGANS, _DISEASES = map(_stems, (tables.GENERIC, tables.DEGREES, tables.ORGANS, tables.DISEASES))
_RIVALS = [_stems(line) for line in tables.RIVALS.strip().splitlines()]
_BROADER = {stem(word): _stems(broader) for word, broader in tables.BROADER.items()}
_KNOWN_DETAIL = _DEGREES.union(_ORGANS, _GENERIC, *_RIVALS)
_COURSE_MATTERS = _stems("leukemia kidney")  # here "acute" and "chronic" name different diseases


def _spelled(text: str) -> dict[str, str]:
    """By stem, the words of a text, once each disease has its usual name."""
    text = _ANY_NAME.sub(lambda name: _USUAL_NAME[name[0]], _plain(text).replace("secondary to", "due to"))
    text = _ARTICLE.sub(r"\1", re.sub(r"\b(non|pseudo|pre) ", r"\1", text))
    usual = (_USUAL_WORD.get(word, word) for word in text.split())
    return {stem(word): word for word in usual if word not in _FILLER}


@lru_cache(maxsize=2**12)
def words(text: str) -> Words:
    """The stems that tell one diagnosis from another."""
    return frozenset(_spelled(text))


def _head(text: str) -> str:
    """A diagnosis less its causes and whatever is in brackets."""
    return _DETAIL.sub("", _BRACKETS.sub(" ", fold(text)))


@lru_cache(maxsize=2**12)
def _needed(gold: str) -> Words:
    """The words without which an answer is not this diagnosis."""
    every = words(_BRACKETS.sub(lambda inner: inner[0] if "type" in inner[0].lower() else " ", gold)) or words(gold)
    kept = every if every & _COURSE_MATTERS else every - _DEGREES
    return kept if kept - _GENERIC <= _ORGANS | _DEGREES else kept - _GENERIC


def shows(text: str, gold: str) -> bool:
    """Whether a text, such as a fact of the record, gives a diagnosis away."""
    telling = (_needed(name) | (words(name) & _DEGREES) - words("acute") for name in _accepted(gold))
    return any(needed and needed <= words(text) for needed in telling)


def _accepted(gold: str) -> list[str]:
    """A gold diagnosis, each side of its "or", and an abbreviation that it gives in brackets."""
    sides = re.split(r"\bor\b", _BRACKETS.sub(" ", gold))
    whole_sides = len(sides) > 1 and all(any(map(_is_disease, _spelled(side).values())) for side in sides)
    return [gold, *(sides if whole_sides else ()), *re.findall(r"\(([A-Z]{3,})\)\W*$", gold)]


def _is_disease(word: str) -> bool:
    return word.endswith(tables.DISEASE_ENDINGS) or stem(word) in _DISEASES or "_" in word


def names(answer: str, gold: str) -> bool:
    """Whether an answer is the gold diagnosis, perhaps by another name or with more detail, and nothing besides."""
    if _evades(answer, gold):
        return False
    for rivals in _RIVALS:
        if words(gold) & rivals and (words(answer) & rivals) - words(gold):
            return False
    return any(_is_kind_of(text, name, gold) for text in (answer, _head(answer)) for name in _accepted(gold))


def closeness(answer: str, gold: str) -> float:
    """The F1 of the words that name a disease. A hedge or a denial is not close."""
    if _evades(answer, gold):
        return 0.0
    return overlap(words(answer) - _GENERIC, words(gold) - _GENERIC)[1]


def _evades(answer: str, gold: str) -> bool:
    return any(
        len(pattern.findall(fold(answer))) > len(pattern.findall(fold(gold))) for pattern in (_EXCLUSION, _HEDGE)
    )


def _is_kind_of(answer: str, name: str, gold: str) -> bool:
    spelled, needed = _spelled(answer), _needed(name)
    said = frozenset(spelled).union(*(_BROADER.get(word, ()) for word in spelled))
    if not needed or not needed <= said:
        return False
    narrower = {word for word in spelled if _BROADER.get(word, frozenset()) & needed}
    added = spelled.keys() - words(gold) - narrower
    if len(added) > _MAX_DETAIL or "without" in added or (needed & _ORGANS and added & _ORGANS):
        return False
    unknown = [spelled[word] for word in added - _KNOWN_DETAIL]
    # Beside "Cushing" or "panic", another word is another disease: "Turner Cushing syndrome", "panic attack".
    has_own_noun = any(_is_disease(word) for key, word in spelled.items() if key in needed - _GENERIC)
    if words(name) & _GENERIC and not has_own_noun:
        return not unknown
    nouns = [word for word in unknown if not _ADJECTIVE.fullmatch(word)]
    listed = len(_SEVERAL.findall(answer)) > len(_SEVERAL.findall(gold))
    return not any(map(_is_disease, unknown)) and len(nouns) <= (0 if listed else _MAX_NOUNS)


@lru_cache(maxsize=2**12)
def choose(answer: str, options: tuple[tuple[str, ...], ...]) -> int | None:
    """The one option that an answer names, if there is one. `options[i]` holds the names of option `i`."""
    for same in (_plain, words):
        equal = [index for index, option in enumerate(options) if same(answer) in map(same, option)]
        if len(equal) == 1 and (same is _plain or not _HEDGE.search(fold(answer))):
            return equal[0]
    fitting = {index: name for index, option in enumerate(options) for name in option if names(answer, name)}
    # "Subungual melanoma of the thumb" fits "Melanoma" too, and means the more exact option.
    exact = [index for index, name in fitting.items() if all(words(other) <= words(name) for other in fitting.values())]
    if len(exact) != 1:
        return None
    rest = words(answer).difference(*map(words, options[exact[0]]))
    also_named = any(_needed(name) and _needed(name) <= rest for option in options for name in option)
    return None if also_named else exact[0]


def choose_lettered(answer: str, options: Sequence[str]) -> int | None:
    """As `choose`, for options that were shown with letters. A letter counts unless the text after it disagrees."""
    single = tuple((option,) for option in options)
    lettered = _OPTION_LETTER.fullmatch(fold(answer).strip(" *"))
    if lettered is None or _plain(answer) in map(_plain, options):  # such as "C. difficile colitis"
        return choose(answer, single)
    index, text = ord(lettered[1]) - ord("a"), lettered[2].strip()
    return index if index < len(options) and (not text or choose(text, single) == index) else None
