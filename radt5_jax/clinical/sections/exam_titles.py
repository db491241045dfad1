"""Recognizes exam titles, such as "CT HEAD WITHOUT CONTRAST", and anatomical subheadings."""

from radt5_jax.clinical.identifiers.vocabulary import MONTHS, parse_word_set, split_letter_words

_MODALITIES = parse_word_set("""
    ct cta ctpa hrct ncct cect mr mri mra mrcp us uss ultrasound ultrasonography sonogram sonography doppler duplex xr
    cxr axr kub xray radiograph radiographic radiographs radiography film films view views portable mammogram
    mammograms mammography tomosynthesis tomography pet spect scan scintigraphy dexa dxa fluoroscopy angiogram
    angiography urogram venogram arthrogram myelogram echocardiogram exam examination study series pa ap ray
""")
ANATOMY = parse_word_set("""
    head brain skull sinus sinuses orbit orbits face facial neck thyroid chest thorax thoracic lung lungs pleura
    pleural airways heart cardiac coronary mediastinum hila aorta artery arteries vein veins vessels vascular
    pulmonary carotid breast breasts axilla abdomen abdominal pelvis pelvic liver gallbladder biliary pancreas spleen
    adrenals kidney kidneys renal urinary bladder bowel uterus ovary ovaries prostate scrotum testes nodes spine
    cervical lumbar lumbosacral sacrum cord discs shoulder humerus elbow forearm wrist hand finger thumb hip hips
    femur knee knees tibia fibula ankle foot feet toe leg arm extremity extremities rib ribs bone bones osseous joint
    joints menisci ligaments tendons tissues ventricles parenchyma
""")
_MODIFIERS = MONTHS | parse_word_set("""
    of the and with without w o wo non contrast noncontrast iv intravenous oral gadolinium unenhanced enhanced left
    right bilateral both upper lower quadrant lateral lat frontal oblique upright erect supine semi decubitus single
    one two three four complete limited routine screening diagnostic surveillance digital protocol high low dose
    resolution portal venous arterial phase tract whole body computed magnetic resonance imaging x c t l am pm on at
    bedside mobile plain final report radiology
""")
_TITLE_WORDS = _MODALITIES | ANATOMY | _MODIFIERS
_MAX_TITLE_WORDS = 16


def is_exam_title(text: str) -> bool:
    """Returns whether `text` consists only of words for a modality, a body part and their modifiers."""
    words = split_letter_words(text)
    return _TITLE_WORDS.issuperset(words) and not _MODIFIERS.issuperset(words)


def has_modality(text: str) -> bool:
    """Returns whether `text` is short and names a modality, which an exam title with unknown words does."""
    words = split_letter_words(text)
    return len(words) <= _MAX_TITLE_WORDS and not _MODALITIES.isdisjoint(words)


def has_anatomy(text: str) -> bool:
    """Returns whether `text` names a body part."""
    return not ANATOMY.isdisjoint(split_letter_words(text))
