"""From a sentence to the concepts in it, so that "my tummy hurts" and "abdominal pain" are the same."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

_STOP = frozenset(
    """a about all also am an and any anything anywhere are as at be been being but by can could currently did do
    does doing either else ever experience experienced experiencing feel feeling feels felt for from get gets
    getting got had has have having he her him his how i if in into is it its kind lately like long m may me my
    notice noticed now of on or patient please present recent recently s seem seems she so some someone
    something sometimes sort suffer suffering tell than that the their them there these they this those to ve
    very was we were what when whenever where whether which while who will with would yes you your yourself""".split()
)
NEGATION = re.compile(r"\b(?:no|not|never|without|none|neither|nor|nope|den(?:y|ies|ied)|negative|cannot)\b")

# Applied in order, before words are looked at. Those that absorb a negation come first.
_PHRASES = [
    (r"\bcan'?t\b", "can not"),
    (r"n't\b|(?<=\bdo)nt\b", " not"),
    (r"\bno energy\b|\b(?:low|lack)(?: on| of| in)? energy\b|\b(?:worn|wiped) out\b|\brun down\b", "fatigue"),
    (r"\bno appetite\b|\bnot hungry\b", "loss appetite"),
    (r"\bno pleasure\b", "loss interest"),
    (r"\b(?:can not|cannot|unable to|not able to|hard to|hard time)\b", "trouble"),
    (r"\b(?:short(?:ness)?|out) of breath\b|\bbreathless(?:ness)?\b|\bdyspno?ea\b|\bwinded\b", "trouble breath"),
    (r"\b(?:throw(?:s|ing|n)?|threw) up\b", "vomit"),
    (r"\b(?:pass(?:ed|es|ing)?|black(?:ed|s|ing)?) out\b", "faint"),
    (r"\bpass(?:es|ing)? (?:water|urine)\b", "urine"),
    (r"\bbowel (?:movements?|motions?)\b", "stool"),
    (r"\blight[- ]?headed(?:ness)?\b", "dizzy"),
    (r"\bsick to (?:my|your|the) stomach\b|\bfe(?:el|els|eling|lt) sick\b", "nausea"),
    (r"\bput(?:ting)? on\b", "gain"),
    (r"\bheart ?beats?\b|\bheart rate\b", "heart"),
    (r"\b(head|ear|back|stomach|belly|tummy|tooth)aches?\b", r"\1 pain"),
]
_SYNONYMS = """
pain ache hurt sore painful tender soreness discomfort
belly stomach abdomen abdominal tummy gut
trouble difficulty difficult problem struggle issue
swollen swelling swell puffy enlarged edema oedema
loss lose lost losing drop decrease reduced
fatigue tired tiredness exhausted exhaustion weary lethargic drained
fever feverish febrile pyrexia
nausea nauseous nauseated queasy
vomit puke emesis
dizzy dizziness woozy giddy
urine urinate urination urinary pee wee
stool poo poop feces faeces
phlegm sputum mucus
blood bloody bleed
nose nasal nostril
face facial
vision sight eyesight
blurred blurry fuzzy hazy
itch itchy itchiness
thirst thirsty
sweat sweaty perspire
sensitive sensitivity bother
diarrhea diarrhoea
fast rapid quick racing
frequent often
exertion exercise effort
eat meal ate food
breath breathe
smoke smoker
speak speech talk
ill sick unwell
wheeze wheezy
shake shaky
allergy allergic
anxiety anxious
"""

_phrases = [(re.compile(pattern), replacement) for pattern, replacement in _PHRASES]
_SMALL_TALK = re.compile(
    r"\b(?:(?:last|past) (?:few|couple of) (?:days|weeks)|as well|right now|than (?:usual|normal)"
    r"|more(?! than (?!usual|normal))|"
    + "|".join(
        r"""(?:un)?usual(?:ly)? actually already alright another anybody anyone around aware basically become
        before bit bother\w* bouts? case chance comes? coming complain\w* condition consider considerably d
        describe develop\w* diagnos\w+ doctor during each episodes? especially even ever every far few find
        form found frequently general generally given going gone hello hi history just know known last
        little ll lot made makes? may maybe medical mention\w* might moment most much near next normally
        noticing nowadays observed ok okay out over overall part particular(?:ly)? past perhaps person
        personally point possib\w+ presently previous(?:ly)? prior quite rather re really receiving
        report\w* said say see seen sensations? should show signs? since slightly somewhat spells? spen[dt]
        still such suffered sufferer sure symptoms? t tend thanks? then things? think though through(?:out)?
        times? today told too truly turn(?:ed|ing)? type undergo\w* up using visited way went whole yet""".split()
    )
    + r")\b"
)
_OPEN_QUESTION = re.compile(
    r"(?:^|[,.:;] |\b(?:and|me|so|for|since|at|in|on) )(?:how(?! about)|what(?! about)|where|why)\b|^(?:which|who)\b"
    r"|^(?:(?:and|since) )?when (?:did|do|does|was|is)\b|\b(?:describe|tell me (?:more|about))\b"
)
_WORD = re.compile(r"[^\W_]+")


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    return snowballstemmer.stemmer("english").stemWord(word)  # a stemmer holds state, so threads cannot share one


_CANONICAL = {stem(word): stem(line.split()[0]) for line in _SYNONYMS.strip().splitlines() for word in line.split()}


def fold(text: str) -> str:
    """Lower case, with no accents and one kind of apostrophe."""
    if not text.isascii():
        text = "".join(
            c for c in unicodedata.normalize("NFKD", text.replace("\u2019", "'")) if not unicodedata.combining(c)
        )
    return text.lower()


def simplify(text: str) -> str:
    """Folded, with contractions opened and set phrases replaced."""
    text = fold(text)
    for pattern, replacement in _phrases:
        text = pattern.sub(replacement, text)
    return text


def content_words(text: str) -> list[str]:
    """The words that carry meaning, as they are spelled."""
    return [word for word in _WORD.findall(fold(text)) if word not in _STOP]


@lru_cache(maxsize=2**14)
def gist(question: str) -> frozenset[str]:
    """The concepts of a question, less the small talk that any question may have."""
    return concepts(_SMALL_TALK.sub(" ", simplify(question)))


def last_sentence(speech: str) -> str:
    """The question in "I am sorry to hear that. Any fever?". Speech with no question mark is kept whole."""
    parts = re.split(r"(?<=[.!])\s+|\n", speech.rpartition("?")[0])
    return f"{parts[-1]}?" if gist(parts[-1]) else speech


def asks_yes_or_no(question: str) -> bool:
    return not _OPEN_QUESTION.search(fold(question))


def concepts(simplified: str) -> frozenset[str]:
    """The stems that carry meaning, with synonyms merged. Negation is not among them."""
    stems = (stem(word[:40]) for word in _WORD.findall(NEGATION.sub(" ", simplified)) if word not in _STOP)
    return frozenset(_CANONICAL.get(stem, stem) for stem in stems)
