"""The phrases that qualify a finding: its size, its side, and the cues of negation and uncertainty."""

SIZE_PHRASES = {
    "normal": """normal(|ly), unremarkable, (|within) normal (limits|range), within (the|) limits of normal, wnl,
        (top|high) normal, upper (|limit|limits) (|of) normal, intact""",
    "large": """enlarg(ed|ement|ing), large, larger, wide, widen(ed|ing), prominen(t|ce), increase(d| in),
        dilat(ed|ion|ation), disten(ded|sion|tion)""",
    "borderline": "borderline (|enlarged|enlargement)",
    "stable": "stable, unchanged, similar, no (|significant|interval|significant interval) change(|s) (|in|of)",
}

SIDE_PHRASES = {
    "left": "left, leftward, lt, lingula(|r), l(u|l)l, llq, luq, lif",
    "right": "right, rightward, rt, r(u|m|l)l, rlq, ruq, rif",
    "both": """bilateral(|ly), bibas(al|ilar), biapical, left and right, right and left, (either|each) (side|lung),
        both (side|lung|base|apice|lower lobe|upper lobe|shoulder|hemidiaphragm|pleural space)(|s), both hila,
        both (kidney|breast|knee|hip|ovarie|adrenal|leg|hemisphere|lobe|frontal lobe|eye|hand)s""",
    "mostly left": "left (greater|more|larger|worse) than (|the|on the) right",
    "mostly right": "right (greater|more|larger|worse) than (|the|on the) left",
}

_VISIBLE = """(seen|identified|visualized|visualised|visible|present|evident|appreciated|demonstrated|detected|noted
    |observed|found|shown|apparent)"""
_EXCLUDED = "(|entirely|completely|definitely|be|be entirely|be completely|be definitely) (excluded|ruled out)"
_CONTRAST_QUALITY = "(good|adequate|suboptimal|poor|satisfactory|excellent|limited)"

# Role -> phrases, for the words that determine the scope of negation and uncertainty. The role of a cue is its type
# and direction: "forward" applies to the following terms, "backward" to the preceding ones, "either" to one or the
# other, depending on the cue's position in its phrase, and "prefix" to the next term only.
GRAMMAR_PHRASES = {
    "negation forward": """no, not, without, w o, never, neither, nor, cannot, negative for,
        (free|clear|devoid) of, (absence|lack|resolution|removal|clearing|clearance) of, den(y|ies|ied),
        (do|does|did|is|are|was|has)n t""",
    "negation backward": f"""(not|no longer|none) (|well|clearly|definitely) {_VISIBLE},
        (cannot|can not) be {_VISIBLE}, not {_VISIBLE} on (|the) (current|today|this|present|either|left|right),
        ruled out, taken out, (is|are) out, excluded, gone, disappeared""",
    "negation either": "resolved, removed, absent, cleared, none, nil, negative, neg",
    "negation prefix": "non, un",
    "hedge forward": """may, might, could, possibility of, presum(ed|ably|ptive), perhaps, maybe,
        (suspicious|suspicion|concern|concerns|concerning|worrisome) (for|of), suggest(|s|ing|ive|ion), question, query,
        (cannot|can not|can t|difficult to|unable to|does not|do not) (|entirely|completely) (exclude|rule out),
        rule out, r o, (evaluate|evaluation|correlate|correlate clinically|assess) for, differential, whether, if,
        favo(r|ur)(|s|ing), potential(|ly), suspect, (thought|felt|believed) to, consideration(|s)""",
    "hedge backward": f"""(cannot|can not|can t|not|should) {_EXCLUDED}, (may|might|could) (|also) be {_VISIBLE},
        unlikely, (is|are) suggested, (is|remains) (a|another) (possibility|consideration)""",
    "hedge either": """possibl(e|y), probabl(e|y), likely, questionable, suspected, equivocal, uncertain,
        favo(r|ur)ed, doubtful""",
    "alternative": "versus, vs",
    "or": "or, and or",
    "inference": "to (suggest|indicate), that (would|might|could) (suggest|indicate)",
    "verb": "is, are, was, were, has, have, had, appear(|s), remain(|s), seem(|s), look(|s), persist(|s)",
    "conjunction": "and, with",
    "terminator": """but, however, although, though, whereas, while, except, (apart|aside) from, other than,
        otherwise, there, and (the|a|an), which, despite, besides""",
    "preposition": "(in|over|overlying|behind|to|of|near|along|at|within|above|below|into) the",
    "qualifier": "small, tiny, trace, mild, minimal, moderate, severe, persistent, residual, new",
    "abnormal": "abnormal(|ity|ities), remarkable, anomal(y|ies)",
    # Phrases that contain a cue or a finding without its usual meaning. The longer match takes precedence.
    "word": f"""not only, not (|well) {_VISIBLE} (on|previously|before), not previously {_VISIBLE},
        not {_VISIBLE} in (|the) (prior|previous|earlier|lateral|frontal),
        (partial|partially|nearly|almost|incomplete|incompletely|not|not fully|not completely|not yet) resolved,
        (partial|incomplete|near complete|nearly complete|almost complete) (resolution|clearing) of,
        (no|without) (|significant|interval) (increase|improvement),
        not (|significantly) changed, without (|significant|interval|significant interval) change,
        (with and|with or) without, non (specific|small), (heart|cardiac) (border|borders|apex|valve),
        cardiac (monitor|monitoring|leads|surgery|generator), mediastinal (lymph|fat|surgical), side port,
        (well|adequately|poorly|suboptimally|normally|satisfactorily|arteries are|vessels are) opacified,
        ({_CONTRAST_QUALITY[1:-1]}|contrast|arterial|vascular) opacification,
        opacification (is|was) {_CONTRAST_QUALITY}, opacification of the (pulmonary arteries|aorta|vessels),
        acoustic shadowing, (fallopian|eustachian) tube(|s), (scapular|rib) tip""",
    "filler": """the, a, an, of, in, on, at, to, for, as, be, been, it, this, that, these, any, also, again, still, now,
        size(|s|d), contour(|s), silhouette(|s), shadow(|s), width, configuration, appear(ance|ing), calib(er|re),
        within, somewhat, overall, xxxx, evidence, sign(|s), seen, noted, identified, visible, shows, measur(es|ing),
        (consistent|compatible|associated|in keeping) with, present""",
}
