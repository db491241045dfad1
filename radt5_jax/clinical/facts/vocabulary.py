"""Word classes for comparing two phrases: anatomical sites, modifiers, and words that carry no finding.

A word in none of the classes may name a finding. Words are compared by their stems.
"""

import re
from functools import lru_cache

from radt5_jax.clinical.phrases.lexicon import LEXICON

_SUFFIX = re.compile(
    r"(?<=\w{3})(?:at(?:ions?|ed|ing|es?)|ements?|ments?|ions?|ing|ed|osis|otic|it(?:y|ies)"
    r"|ous|i?al|ar|ic|um|us|ies|ia|ae|es|(?<!s)s|[aeiy])$"
)
_BRITISH_SPELLING = re.compile(r"(?<=\w)[ao](?=e\w\w)|^o(?=e)|(?<=\wo)u(?=r$)")
_MAX_WORD_LENGTH = 40


@lru_cache(maxsize=50_000)
def stem_word(word: str) -> str:
    """Returns the stem of the lower-case `word`, which "meniscus", "menisci" and "meniscal" share."""
    return _SUFFIX.sub("", _BRITISH_SPELLING.sub("", word[:_MAX_WORD_LENGTH]), count=1)


def _split_names(names: str) -> frozenset[str]:
    return frozenset(name.strip() for name in names.split(","))


def _stem_words(words: str) -> frozenset[str]:
    return frozenset(map(stem_word, words.split()))


# Region -> its sites, separated by commas, each with its synonyms. Phrases about different regions never contradict.
_SITES_BY_REGION = {
    "lung": "lung pulmonary, pleura, bronchus endobronchial, airway, hilum perihilar, lingula, diaphragm hemidiaphragm",
    "mediastinum": "mediastinum paramediastinal, esophagus, trachea, thymus",
    "heart": "heart cardiac, pericardium, coronary, atrium",
    "aorta": "aorta",
    "node": "node nodal lymph",
    "brain": """brain cerebral intracranial, cerebellum, subdural, epidural extradural, subarachnoid,
        intraparenchymal intracerebral, intraventricular, pituitary sellar, thalamus, pons pontine, caudate, uncal""",
    "scalp": "scalp subgaleal",
    "sinus": "mastoid, maxillary, sphenoid, ethmoid",
    "neck": "thyroid, carotid, parotid",
    "liver": "liver hepatic",
    "biliary": "gallbladder pericholecystic, bile biliary cbd intrahepatic",
    "pancreas": "pancreas pancreatic peripancreatic",
    "spleen": "spleen splenic",
    "adrenal": "adrenal",
    "urinary": "kidney renal perinephric, ureter ureteric, bladder vesical, urinary",
    "bowel": """bowel intestine, colon colonic, sigmoid, rectum, appendix appendiceal periappendiceal, stomach gastric,
        duodenum, ileum, cecum""",
    "reproductive": "uterus uterine, ovary ovarian adnexa, endometrium, prostate, testis testicular",
    "breast": "breast, nipple, axilla axillary",
    "skeleton": """bone bony osseous skeletal, skull calvarium vault, rib, clavicle, sternum, spine spinal,
        vertebra, femur femoral, tibia, fibula, patella, humerus, radius, ulna, scaphoid, sacrum""",
    "spinal canal": "canal, foramen foraminal foramina, cord, conus, cauda equina",
    "meniscus": "meniscus",
    "ligament": "cruciate, collateral, patellofemoral, ligament",
    "tendon": "tendon, quadriceps, supraspinatus, achilles",
    "muscle": "muscle muscular",
    "cartilage": "cartilage chondral",
    "joint": "joint articular",
}
_SITES = [(region, words.split()) for region, sites in _SITES_BY_REGION.items() for words in sites.split(",")]
REGION_BY_SITE = {stem_word(words[0]): region for region, words in _SITES}
_SITE_BY_STEM = {stem_word(word): stem_word(words[0]) for _, words in _SITES for word in words}
_SYNONYMS = {
    "gas": "air",
    "disk": "disc",
    "acl": "anterior cruciate ligament",
    "pcl": "posterior cruciate ligament",
    "mcl": "medial collateral ligament",
    "lcl": "lateral collateral ligament",
    "mpfl": "medial patellofemoral ligament",
    "cbd": "common bile duct",
    "sah": "subarachnoid",
    "sdh": "subdural",
    "sbo": "bowel",
    "rul": "upper lobe",
    "lul": "upper lobe",
    "rml": "middle lobe",
    "rll": "lower lobe",
    "lll": "lower lobe",
}

# Two phrases that use different members of one of these sets are about different things.
EXCLUSIVE_SETS = tuple(
    map(
        _stem_words,
        (
            "medial lateral",
            "upper middle lower",
            "anterior posterior",
            "subdural epidural subarachnoid intraparenchymal intraventricular",
            "canal foramen",
            "cruciate collateral patellofemoral",
            "kidney ureter bladder",
            "gallbladder bile",
        ),
    )
)
# A denial with one of these words leaves other instances of the finding open, as "no new nodule" does.
RESTRICTIVE_WORDS = _stem_words(
    """new other additional further significant large suspicious residual recurrent displaced high severe tension
    second concerning worrisome aggressive dominant complete full drainable enhancing solid major critical lobar"""
)
CHRONIC_WORDS = _stem_words("old chronic healed healing remote stable unchanged mature prior previous known")
# These qualify a finding, and are not one.
_MODIFIERS = _stem_words(
    """acute subacute focal diffuse multiple several numerous single simple small tiny trace mild minimal moderate
    slight marked early advanced partial superior inferior proximal distal central peripheral basal basilar base apical
    apex mid frontal parietal temporal occipital lobe zone segment wall duct root nerve artery arterial vein venous
    vessel vascular vasculature soft tissue space fossa pole quadrant body head tail thoracic lumbar cervical pelvic
    pelvis knee hip shoulder disc loop common main parenchyma parenchymal interstitial alveolar airspace low
    grade benign thickness cortex cortical marrow ventricle ventricular sinus skin gland structure patchy rim"""
)
# These words name no finding.
GENERIC_WORDS = _stem_words(
    """finding study exam examination imaging image scan film radiograph radiographic view ct mri mr ultrasound us x ray
    chest thorax cardiopulmonary intrathoracic abdomen abdominal intra disease process pathology change feature
    component area region level side sided aspect pattern type cause complication injury active evidence definite
    obvious gross discrete appreciable convincing visualized visualised evident demonstrated appreciated detected
    observed found shown apparent confirmed diagnostic represent representing reflect reflecting indicate indicating
    related relate due caused secondary from by since than compared comparison under beneath above below over into
    through between along around near inside outside behind beside adjacent surrounding underlying overlying involving
    involved extending containing contains lies lie located arising up per about approximately most more less very its
    their both all each some such can will would should do does did yes positive interval current today
    recommended recommend advised required needed follow followup correlation clinical patient history contrast
    one two three four five six seven eight nine ten mm cm ml measure show showing develop developed only well s
    specific impression sonographic clear patent preserved remaining remainder rest"""
)

# Finding -> the more general finding that it is an instance of, and the words that it implies.
FINDING_ALIASES = {
    "mediastinal mass": "mass",
    "other mass": "mass",
    "mediastinal hematoma": "hemorrhage",
    "other edema": "edema",
    "fibrotic change": "fibrosis",
    "pleural thickening": "thickening",
    "joint effusion": "effusion joint",
    "pericardial effusion": "effusion pericardium",
    "gallstone": "stone gallbladder",
    "kidney stone": "stone kidney",
    "ureteral stone": "stone ureter",
    "bile duct stone": "stone bile duct",
    "adenopathy": "enlargement node",
    "hepatomegaly": "enlargement liver",
    "splenomegaly": "enlargement spleen",
    "appendicitis": "appendicitis appendix",
    "cholecystitis": "cholecystitis gallbladder",
    "pancreatitis": "pancreatitis pancreas",
    "steatosis": "steatosis liver",
    "hydronephrosis": "hydronephrosis kidney",
    "hydrocephalus": "hydrocephalus ventricle",
    "baker cyst": "cyst popliteal",
    "disc herniation": "hernia disc",
}
# Finding -> the findings that it makes plausible, without stating them.
IMPLIED_FINDINGS = {
    "mass": ("lesion", "tumor", "nodule"),
    "nodule": ("lesion", "mass"),
    "lesion": ("mass", "tumor"),
    "tumor": ("mass", "lesion"),
    "metastasis": ("tumor", "mass", "lesion"),
    "cyst": ("lesion",),
    "granuloma": ("nodule", "calcification"),
    "abscess": ("collection",),
    "thrombus": ("embolism", "occlusion"),
    "embolism": ("thrombus",),
    "hydronephrosis": ("obstruction", "enlargement"),
    "aneurysm": ("enlargement",),
    "haziness": ("opacity",),
    "density": ("opacity",),
    "blunting": ("effusion",),
    "effusion": ("fluid",),
    "free fluid": ("fluid",),
    "fluid": ("effusion", "free fluid"),
    "deformity": ("fracture",),
    "scarring": ("fibrosis",),
    "recurrence": ("tumor",),
}
# Findings that occur in many organs, so that two phrases about one of them contradict only within a region.
MULTI_ORGAN_FINDINGS = _split_names(
    """mass, nodule, lesion, tumor, metastasis, cyst, stone, fracture, tear, enlargement, thickening, obstruction,
    hemorrhage, edema, effusion, stenosis, calcification, thrombus, collection, fluid, hernia, occlusion, compression,
    contusion, infarct, atrophy"""
)
# Findings that are seen directly, and are not inferred from others. A summary in any body part must not add them.
DIRECT_FINDINGS = frozenset({"hemorrhage", "fracture", "pneumothorax", "free air", "free fluid", "midline shift"})
# Findings that contradict a summary such as "No acute abnormality", unless they are chronic.
URGENT_FINDINGS = _split_names(
    """hemorrhage, infarct, embolism, thrombus, dissection, abscess, perforation, pneumothorax, free air, appendicitis,
    torsion, midline shift, dislocation, laceration, pneumonia, fracture"""
)
# For forms of a listed finding that the lexicon lacks, such as "compress". Short stems are ambiguous.
FINDING_BY_STEM = {
    stem_word(words[0]): name
    for words, (role, name) in LEXICON.items()
    if role == "finding" and len(words) == 1 and len(stem_word(words[0])) >= 6 and name not in FINDING_ALIASES
}
_NON_FINDINGS = GENERIC_WORDS | RESTRICTIVE_WORDS | CHRONIC_WORDS | _MODIFIERS | frozenset().union(*EXCLUSIVE_SETS)


@lru_cache(maxsize=50_000)
def get_concepts(word: str) -> tuple[str, ...]:
    """Returns the stems that the lower-case `word` stands for. The synonyms of a site share one."""
    stems = map(stem_word, _SYNONYMS.get(word, word).split())
    return tuple(_SITE_BY_STEM.get(stem, stem) for stem in stems)


def is_possible_finding(concept: str) -> bool:
    """Returns whether `concept`, a value of `get_concepts`, is in none of the classes that cannot be a finding."""
    return len(concept) > 2 and concept.isalpha() and concept not in _NON_FINDINGS and concept not in REGION_BY_SITE
