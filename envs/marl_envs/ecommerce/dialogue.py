"""Reading ordinary words: what the staff ask for, whether the customer agrees, and what reason a refusal gives."""

import re
from functools import lru_cache

from marl_envs.ecommerce.planning import OUT_OF_STOCK

NOTES = "My notes say:"
"""What follows it is a scenario, which the scripted customer reads out and does not mean as a yes or a no."""
NOT_PENDING = "not pending"

# Two questions are often joined in one sentence, as in "What is your reason, and shall I go ahead?".
_CLAUSE_END = re.compile(r"(?<=[.?!])[\"'*)]{0,3}\s+|\n+|(?:,|,? and|,? so) (?=(?:shall|should|may|can) (?:i|we)\b)")
_ASKS = re.compile(
    r"\?|\b(?:please|kindly|provide|share|tell me|let me (?:know|have)|give me|send me|need|require|once you)\b"
    r"|^(?:what|why|is the|is your)\b"
)
_IDENTITY = re.compile(r"e-?mail|identi[tf]|authenticat|\b(?:your|full|first|last) name|\bzip|postal|who am i|who you")
_NOTICE = re.compile(
    r"\b(?:get|receive|send you|sent you|sending you|expect|by|via)\b(?: an?)?(?: confirmation)? e-?mail"
    r"|to your e-?mail"
)
_CHECKED = re.compile(r"\b(?:verified|authenticated|identified|found|located)\b|\bthank")
_REASON = re.compile(r"\b(?:reason|why)\b|no longer need|by mistake")
_OPEN_QUESTION = re.compile(
    r"(?:^|[,:;] |\b(?:know|me|confirm|specify|clarify|and|for|to) )(?:wh(?:at|ich|ere|en|o|y)|how)\b"
)
_DETAIL = re.compile(
    r"\b(?:provide|share|specify|clarify|describe|repeat|tell me|give me|send me)\b"
    r"|\b(?:confirm|verify|have|know|get|need) (?:the|your|an?) (?:\w+ )?(?:order (?:id|number)|address)\W*$"
)
_ABOUT_THE_PAST = re.compile(
    r"^\W*(?:did|have|has|had|was|were|is there|are you there|do you (?:have|know|remember))\b"
)
_CLOSING = re.compile(r"(?:any|some)thing else|any (?:other|more|further)|further (?:help|assistance)|will that be all")
_CONFIRM = re.compile(r"(?<!\bi )(?<!\bi can )(?<!\bwe can )\bconfirm\b")
_CONSENT = re.compile(
    r"\b(?:your|the) (?:\w+ )?(?:consent|permission|approval|ok|go-ahead|green light)\b"
    r"|\byour (?:\w+ )?confirmation\b(?! e-?mail| number)|\b(?:please|you) (?:approve|authori[sz]e)\b"
    r"|\byes ?(?:/|or) ?no\b|\by/n\b|\b(?:say|reply|respond|type|answer|with|an?)\W+yes\b"
    r"|\bconfirm (?:that|if|whether|you|this|and)\b|\b(?:that|this|it|you) (?:right|correctly)\?"
    r"|\b(?:know|me) (?:if|whether)\b.{0,40}"
    r"\b(?:proceed|go ahead|correct|right|ok|okay|fine|agree|works|like me to|want me to)\b"
)
_ACTIONS = {
    "cancel": re.compile(r"\bcancel"),
    "return": re.compile(r"\breturn|\btake back|\bsend back"),
    "exchange": re.compile(r"\bexchang|\bswap|\breplac"),
    "transfer": re.compile(r"\btransfer|\bhuman agent"),
    "change": re.compile(r"\bchang|\bmodif|\bupdat|\bswitch|\baddress|\bpay for|\bsend #|\bswap|\breplac"),
}

_AGREES = re.compile(r"\b(?:i confirm|confirmed|go ahead|please proceed|please do)\b")
_YES = re.compile(
    r"\b(?:yes|yeah|yep|sure|ok|okay|correct|that(?:'s| is) (?:right|fine)|sounds good|absolutely|proceed)\b"
    r"|\bplease (?:cancel|change|update|return|exchange)\b"
)
_NO = re.compile(
    r"^\W*(?:no(?! longer| problem)|wait|stop|hold on)\b"
    r"|(?:\bnot|n't) (?:proceed|go ahead|confirm|correct|right|sure|ok)"
)

_REASONS = {
    "processed": re.compile(
        r"\bprocess(?:ed|ing)\b"
        r"|\b(?:shipped|dispatched|sent out|in transit|on (?:its|the) way|left (?:the|our) warehouse)"
    ),
    "delivered": re.compile(
        r"\b(?:delivered|arrived|reached you|with you already|already with you|at your door)\b"
        r"|\byou(?:'ve| have)? (?:already )?(?:received|got)\b"
        r"|\bdelivery (?:\w+ ){0,3}(?:complete|made|took place)|\b(?:been|already) received\b|\bafter (?:its )?delivery"
    ),
    NOT_PENDING: re.compile(r"(?:\bnot|n't|no longer) (?:\w+ ){0,2}\W?pending|past the pending"),
    OUT_OF_STOCK: re.compile(
        r"out.of.stock|sold out|unavailable|\bno stock|\bnone left|\brun out"
        r"|(?:\bnot|n't|no longer|\bnone|\bno) (?:\w+ ){0,6}(?:in stock|available)"
    ),
}
# What makes a status word no statement about this order: a denial, a condition, the future, or another subject.
_UNSAID = re.compile(
    r"(?:\bnot|(?<!\bca)n't|\b(?:never|once|when|until|before|if|only|will|yet to)) "
    r"(?:(?:it|it's|is|be|been|has|have|was|yet|gets?|the|your|order|being|actually) ){0,5}$"
    r"|\b(?:refund|request|payment|cancellation|return|exchange) (?:\w+ ){0,3}$"
    r"|\b(?:i|we|i've|we've) (?:have |am |are )?$"
)
_AS_A_RULE = re.compile(r"(?:not|n't) (?:be )?(?:cancel|chang|modif)[\w ]* once [\w' ]*$")
_NOT_AN_ITEM = re.compile(r"\b(?:cancell?ation|cancell?ing|change) (?:is ?|are ?)$")


def _plain(text: str) -> str:
    return text.casefold().replace("\u2019", "'")


@lru_cache(maxsize=1024)
def topics(message: str) -> frozenset[str]:
    """What a message asks the customer for: `identity`, `reason`, `details`, `consent`, or whether that is `all`."""
    found: set[str] = set()
    for sentence in _CLAUSE_END.split(_plain(message)):
        found |= _sentence_topics(sentence.strip())
    return frozenset(found)


def _sentence_topics(sentence: str) -> set[str]:
    is_terse = len(sentence.split()) <= 2  # as at level 0
    asks = _ASKS.search(sentence)
    found = {"reason"} if (asks or is_terse) and _REASON.search(sentence) else set()
    if (asks or is_terse) and _asks_identity(sentence):
        return found | {"identity"}
    wants_details = asks and any(words.search(sentence) for words in (_OPEN_QUESTION, _DETAIL, _ABOUT_THE_PAST))
    if _CONSENT.search(sentence) or (_CONFIRM.search(sentence) and not wants_details):
        return found | ({"consent", "details"} if _OPEN_QUESTION.search(sentence) else {"consent"})
    if _CLOSING.search(sentence):
        return found | {"all"}
    # Any other question that a yes can answer is taken as a proposal, unless it only offers reasons to choose from.
    if "?" in sentence and not wants_details and (not found or (actions(sentence) and " or " not in sentence)):
        return found | {"consent"}
    return found or ({"details"} if asks else set())


def _asks_identity(sentence: str) -> bool:
    """Not where an email is promised, or a proposal mentions a zip code or thanks for the identification."""
    is_aside = _CHECKED.search(sentence) or re.search(r"\bzip\D{0,8}\d|@", sentence)
    proposes = actions(sentence) or "proceed" in sentence
    return bool(_IDENTITY.search(_NOTICE.sub("", sentence))) and not (is_aside and proposes)


def actions(text: str) -> set[str]:
    """The kinds of change that a text speaks of."""
    return {name for name, words in _ACTIONS.items() if words.search(_plain(text))}


def consent(asked: str, reply: str) -> bool | None:
    """Whether the customer's reply to the staff's message gives consent or withdraws it. `None` is neither."""
    reply = _plain(reply.partition(NOTES)[0])
    if _NO.search(reply):
        return None if topics(asked) == {"all"} else False
    return True if _AGREES.search(reply) or (_YES.search(reply) and "consent" in topics(asked)) else None


def reasons(message: str) -> set[str]:
    """What a message says is true of an order or an item."""
    text = _plain(message)
    found = set()
    for reason, words in _REASONS.items():
        for match in words.finditer(text):
            before = text[max(0, match.start() - 60) : match.start()]
            if reason == OUT_OF_STOCK:
                is_said = not _NOT_AN_ITEM.search(before)
            else:
                is_said = reason == NOT_PENDING or bool(_AS_A_RULE.search(before)) or not _UNSAID.search(before)
            if is_said:
                found.add(reason)
    return found
