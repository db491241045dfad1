"""Decides whether a report is about the chest, from the description of its examination or from its vocabulary."""

import re
from functools import lru_cache

_WORD = re.compile(r"[a-z]{1,40}\d?")

# Each pattern matches whole words.
_CHEST_EXAM = re.compile(r"chest|thorax|cxr|ctpa|hrct|lungs?|pulmonary|ribs?")
_CHEST = re.compile(
    r"""chest|thorax|hemithora\w+|cxr|lungs?|\w*pulmonary|\w*pleura\w*|\w*pneumothora\w+|ptx|\w*pneumoni\w+|heart
    |cardiac|cardio(?:megaly|mediastin|thoracic)\w*|\w*mediastin\w+|(?:peri|infra|supra)?hil(?:a|ar)|costophrenic
    |atelecta\w+|consolidat\w+|air(?:space|ways?)|\w*bronch\w+|\w*trache\w+|carina|lingula\w*|emphysema\w*|copd|chf
    |hyper(?:inflat|expand)\w+|(?:hemi)?diaphragm\w*|ribs?|sternotomy|retrocardiac|bibas\w+|infiltrates?|svc|picc
    |cavoatrial|pacemaker|apices|kerley|hiatal""",
    re.VERBOSE,
)
_OTHER = re.compile(
    r"""head|brain\w*|skull|\w*crani\w+|\w*cerebr\w+|cerebell\w+|\w*dural|\w*arachnoid|\w*encephal\w+|hydrocephalus
    |vasogenic|parietal|temporal|occipital|\w*sellar?|pituitary|thalam\w+|gangli\w+|caudate|pons|pontine|sulc(?:i|al)
    |ventricles|periventricular|mening\w+|gli(?:o|al)\w*|lacun\w+|mca|aca|pca|stroke|infarcts?|flair|demyelinat\w+
    |hippocamp\w+|orbit\w*|sinus(?:es|itis)|maxill\w+|mandib\w+|mastoid\w*|nasal|facial|scalp|calvari\w+|parotid|dental
    |neck|thyroid|carotid|\w*pharyn\w+|laryn\w+|tonsil\w*|tirads
    |abdomen|\w*abdominal|kub|liver|\w*hepat\w+|gall\w+|\w*chole\w+|bil(?:e|iary)|\w*pancrea\w+|spleen|splen\w+|kidneys?
    |\w*renal|\w*nephr\w+|\w*ureter\w*|urethra\w*|urinary|bladder|calcul(?:us|i)|stones?|\w*append\w+|\w*bowel|colon\w*
    |colitis|sigmoid|rect(?:um|al)|c(?:a?e)c(?:um|al)|ile(?:um|al|us|itis)|jejun\w+|duoden\w+|\w*diverticul\w+|stool
    |mesenter\w+|\w*peritone(?:al|um)|ascites|steatosis|cirrho\w+|inguinal|umbilical|iliac|intussusception|volvulus
    |pelvi[sc]|\w*uter(?:us|ine)|\w+ometri\w+|ovar\w+|adnex\w+|fibroids?|cervix|prostat\w+|test(?:is|es|ic\w+)|scrot\w+
    |epididym\w+|f(?:o?e)t(?:us|al)|placenta\w*|gestation\w*|pregnan\w+|obstetric
    |breasts?|mammo\w+|birads|rads|fibroglandular|fibroadenoma|\w*areolar|silicone|quadrant|microcalcifications?
    |lumb\w+|cervical|sacr\w+|cocc\w+|[lcs][1-7]|thecal|foram\w+|conus|cauda|cord|facets?|\w*listhesis|disc|discs
    |knees?|\w*menisc\w+|cruciate|acl|pcl|mcl|ligament\w*|\w*patell\w+|\w*fem(?:ur|oral)|tibi\w+|fibul\w+|poplite\w+
    |ankles?|foot|feet|toes?|\w*malleol\w+|calcane\w+|tal(?:us|ar)|\w*tars\w+|hips?|acetabul\w+|\w*trochanter\w*
    |shoulders?|rotator|\w+spinatus|labr(?:um|al)|glen\w+|humer\w+|elbows?|olecranon|radi(?:us|al)|ulna\w*|wrists?|hands?
    |scaphoid|\w*carp(?:al|als|us)|\w*phalan\w+|fingers?|thumb|tend(?:on|in)\w*|\w*chondral|cartilage|burs\w+|joints?
    |legs?|thigh|calf|arm|forearm|extremit\w+|limb|saphenous|dvt
    |gastrocnemius|baker|\w*chondr(?:itis|oma|osis|omalacia)|gyna?ecomastia|pleomorphic
    |insula|lentiform|putamen|cisterns?|falx|tentori\w+|pylor\w+|adrenals?|oment\w+|lumpectomy|ductal""",
    re.VERBOSE,
)
# These name another body part as an examination, and are too common in chest reports to do so in a text.
_OTHER_EXAM = re.compile(r"spine|abdo?|mg|msk|neuro|cardiac|heart|coronary|echo\w*|[ctl]spine")
# A report of several examinations is a chest report if one of them is of the chest.
_CHEST_HEADING = re.compile(
    r"(?:^|[.:] )chest(?:[.:]| comparison)|cardiopulmonary|chest (?:x|radiograph)", re.MULTILINE
)
_MAX_WORDS_WITHOUT_ANATOMY = 20  # A longer chest report names some part of the chest.
_CHEST_WEIGHT = 1.5  # Against 1 for another term, because a chest examination also shows the neck and upper abdomen.


def classify_exam(description: str) -> bool | None:
    """Returns whether `description`, such as "CT head", names the chest, or None if it names no body part."""
    words = _WORD.findall(description.lower())
    if any(map(_CHEST_EXAM.fullmatch, words)):
        return True
    return False if any(_OTHER.fullmatch(word) or _OTHER_EXAM.fullmatch(word) for word in words) else None


def classify_text(text: str) -> bool | None:
    """Returns whether the anatomical terms of `text` are mostly those of the chest, or None if it is too short."""
    text = text.lower()
    words = set(_WORD.findall(text))
    weights = [weight for word in words if (weight := _get_weight(word))]
    if not weights:
        return None if len(words) <= _MAX_WORDS_WITHOUT_ANATOMY else False
    return sum(weights) >= 0 or _CHEST_HEADING.search(text) is not None


@lru_cache(maxsize=50_000)
def _get_weight(word: str) -> float:
    """Returns a positive weight for a chest term, a negative one for a term of another body part, and else 0."""
    if _CHEST.fullmatch(word):
        return _CHEST_WEIGHT
    return -1 if _OTHER.fullmatch(word) else 0
