"""The wording of signatures, attestations, disclaimers and header lines."""

import re
from typing import NamedTuple

from radt5_jax.clinical.identifiers.vocabulary import ROLES, format_alternation, parse_word_set

SIGNING_VERBS = parse_word_set("""
    signed cosigned dictated transcribed typed reported read interpreted verified authorised authorized authenticated
    approved finalized finalised validated checked reviewed edited released prepared created attested saved
""")
HEADER_LABELS = parse_word_set("""
    name surname forename dob ward room address date dos workstation facility institution hospital department phone tel
    fax pager bleep email referrer mrn accession account nhs gmc npi ssn job encounter claim cpt
""")
_SIGNING_VERB = format_alternation(SIGNING_VERBS)
_COLON = r"\** ?:"


class BoilerplatePattern(NamedTuple):
    """A pattern for the start of a sentence. It is only tried on a sentence that has one of `cue_words`."""

    kind: str
    cue_words: frozenset[str]
    pattern: re.Pattern[str]


def _compile(*alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]{{0,8}}(?:{'|'.join(alternatives)})", re.IGNORECASE)


FORM_LABEL = _compile(
    r"(?:(?:patient|pt|exam|study|report|order|service|birth|medical|hospital|hosp)(?:'s)?\.? ){0,2}"
    rf"(?:{format_alternation(HEADER_LABELS)}|d\.o\.b|(?:number|no|id|mr)(?=\W*\w*\d\d))\.?"
    r"(?: (?:name|id|no|number|of birth|of (?:exam\w*|service|study)|and time))?\.?(?:/time)?\** ?[:#]",
    rf"(?:patient|report status|icd-?(?:9|10)(?: codes?)?|(?:dictation|reading) (?:location|site|station)){_COLON}",
    rf"status{_COLON}\W*(?:final|prelim|draft|in progress|signed|unverified)",
    rf"(?:sex|gender){_COLON}\W*[MF]\b",
    rf"(?:referring|ordering|requesting|referred|ordered|requested|performed|copy|copies)(?: \w+){{1,2}}{_COLON}",
)
_SIGNATURE = _compile(
    r"(?:(?:this |final |preliminary |unverified )?(?:report|document|draft),? (?:was |has been |is )?)?"
    rf"(?:\w+ed and )?(?:(?:electronically|digitally|e|co|double|second)[ -]?)?{_SIGNING_VERB}"
    rf"(?:(?: and |/)(?:\w+ly )?{_SIGNING_VERB})?(?: off)?"
    rf"(?:{_COLON}| by\b(?! the patient)| date\b| (?:on |at )?(?:\d\d?[ /.-]\w+[ /.-]\d|\d\d?:\d\d|\[date\]))",
    r"(?:electronically |digitally )?signed\b",
    r"(?:performed|scanned) by\b.{0,40}\b(?:md|dr|sonographer|technologist|radiographer)\b",
    r"(?:electronic )?signature\b|(?:kind |best |warm )?regards,|(?:yours )?sincerely\b",
    r"(?:(?:reading|reporting|interpreting|dictating|signing|staff|attending|consultant) ){0,2}"
    rf"(?:radiologist|attending|resident|fellow|transcriptionist|reader)(?:\(?s\)?)?{_COLON}",
    rf"(?:reading|reporting|interpreting|dictating|signing|attending) (?:physician|doctor|provider|md){_COLON}",
)
_ATTESTATION = _compile(
    r"(?:I|we)\b.{0,100}\b(?:agreed? with (?:the|this|its) (?:\w+(?:'s)? ){0,2}(?:report|finding|interpret|above|resid)"
    r"|(?:reviewed|interpreted|examined) (?:\w+ ){0,4}(?:image|exam|stud|report|film|case|finding)"
    r"|attest|certify|concur|was present|supervised)",
    r"by (?:my )?(?:electronic(?:ally)? )?sign",
    r".{0,60}\b(?:attending|teaching|supervising|staff) .{0,60}\b(?:reviewed|examined|agrees?|was present)\b",
    r"(?:the |this )?(?:study|exam\w*|images|case|report)\b.{0,40}\b(?:reviewed|interpreted|read|dictated|approved) "
    r"(?:by|at (?!(?:lung|bone|soft|a |an |the work))|and (?:agree|interpret|approv|review|the report"
    r"|(?:electronically )?signed))",
)
_DISCLAIMER = _compile(
    r"thank(?:s| you)\b|if you (?:are|have)\b|(?:for (?:any )?)?(?:questions|queries)\b|to schedule\b",
    r".{0,40}\breceived (?:\w+ ){0,2}in error|(?:outsourced|teleradiology|auto-?generated) report\b",
    r"cop(?:y|ies|ied) (?:\w+ ){0,3}to\b|.{0,120}\b(?:dose[ -](?:reduction|optimi[sz]ation|lowering)|alara)\b",
    r"end of (?:report|impression)|page \d+ of \d+",
    r"please (?:do not hesitate|contact (?:us|the (?:radiology|imaging)))",
    r"(?:draft|(?:provisional|preliminary|unverified|unsigned|final) report)(?:\W*$|\s?[,:-])",
    r".{0,80}\b(?:(?:voice|speech)[ -]recognition|transcription(?:al)? errors?|dictation (?:software|system)"
    r"|confidential|electronically (?:signed|verified) report|awaiting (?:\w+ )?(?:review|verification|approval|read)"
    r"|not (?:yet )?(?:been )?(?:finali[sz]ed|authori[sz]ed|verified(?=\W*$))"
    r"|patients? should (?:discuss|contact)|negative \w+ (?:report )?should not (?:delay|preclude|deter)"
    r"|(?:this|the) (?:report|document) (?:is|was|has|may|should) (?:not |been |be ){0,2}(?:intended|produced|generated"
    r"|created|incomplete|preliminary|provisional|authori[sz]ed|verified|finali[sz]ed|electronically))",
)
PATTERNS = (
    BoilerplatePattern(
        "signature", SIGNING_VERBS | ROLES | parse_word_set("signature reader doctor md regards sincerely"), _SIGNATURE
    ),
    BoilerplatePattern(
        "attestation",
        parse_word_set("i we signing signature attending teaching supervising staff reviewed interpreted dictated"),
        _ATTESTATION,
    ),
    BoilerplatePattern(
        "disclaimer",
        parse_word_set("""
            thanks you questions queries schedule end page please draft report document recognition transcription
            dictation confidential received awaiting finalized finalised authorized authorised copy copies copied
            dose alara verified should
        """),
        _DISCLAIMER,
    ),
)
# Boilerplate that follows clinical text without a period.
INLINE_SIGNATURE = re.compile(
    r"\s(?:(?i:(?:electronically|digitally)\ssigned|(?:signed|dictated|transcribed)\sby)\b"
    rf"|(?=[A-Z][a-z]){_SIGNING_VERB}\s[Bb]y\b|(?:MRN|DOB|Patient [Nn]ame):)"
)
