"""The phrases of the 13 chest observations. Where conventions differ, they follow the CheXpert labeller's."""

_VESSEL = "central|venous|jugular|subclavian|ij|arterial|support|dialysis|hickman|groshong|swan ganz|umbilical|midline"

# Observation -> finding -> phrases. The fact checks distinguish findings; the labeller merges an observation's.
OBSERVATION_PHRASES = {
    "Enlarged Cardiomediastinum": {
        "wide mediastinum": "mediastinal fullness",
        "mediastinal mass": "mediastinal (mass|masses)",
        "mediastinal hematoma": "mediastinal (hematoma|haematoma)",
    },
    "Cardiomegaly": {"cardiomegaly": "cardiomegaly, cardiomegally"},
    "Lung Opacity": {
        "opacity": """opacit(y|ies), opacifi(ed|cation|cations), (airspace|air space|alveolar) (disease|process|change),
            ground(| )glass, shadowing, reticulation(|s), reticul(ar|onodular) (pattern|markings),
            interstitial (marking|markings|pattern|abnormality|disease|lung disease|change|changes),
            (prominent|increased|coarse|coarsened) (interstitium|lung markings), increas(ed|ing) densit(y|ies)""",
        "infiltrate": "infiltrat(e|es|ion|ions)",
        "scarring": "scar(|s|ring)",
    },
    "Lung Lesion": {
        "nodule": "nodul(e|es|arity), nodular (|like) (opacit|densit)(y|ies), micronodule(|s)",
        "mass": "mass(|es), masslike, lump(|s), (lung|pulmonary|cavitary|cavitating|spiculated) lesion(|s)",
        "tumor": "tumo(r|rs|ur|urs), neoplas(m|ms|tic), (|adeno)carcinoma, malignan(cy|t), cancer",
        "metastasis": "metasta(sis|ses|tic)",
    },
    "Edema": {
        "edema": "(|o)edema(|tous), (fluid|volume) overload, kerley",
        "congestion": "congest(ed|ion), (vascular|vasculature) (prominence|redistribution), cephali(z|s)ation",
        "heart failure": "(heart|cardiac) (failure|decompensation), c(h|c)f",
    },
    "Consolidation": {"consolidation": "consolidat(ion|ions|ed|ive|ing)"},
    "Pneumonia": {"pneumonia": "(|broncho)pneumoni(a|as|c), infect(ion|ions|ious|ive)"},
    "Atelectasis": {"atelectasis": "atelecta(sis|ses|tic), collaps(e|ed)"},
    "Pneumothorax": {"pneumothorax": "(|hydro|hemo|haemo)pneumothora(x|ces|xes), pleural air, ptx"},
    "Pleural Effusion": {
        "effusion": """effusion(|s), pleural fluid, fluid in the pleural (space|spaces),
            (hydro|hemo|haemo)thorax, empyema"""
    },
    "Pleural Other": {
        "pleural thickening": """(pleural|pleuroparenchymal|pleural parenchymal) (thickening|scar|scarring),
            thicken(ed|ing of the) pleura, fibrothorax""",
        "pleural plaque": "pleural (plaque|plaques)",
        "fibrosis": "fibrosis",
    },
    "Fracture": {"fracture": "fractur(e|es|ed), broken (rib|ribs|bone|bones|clavicle)"},
    "Support Devices": {
        "tube": "tub(e|es|ing), drain(|s), tracheostomy, ett, ngt, cannula(|s|e)",
        "catheter": f"""catheter(|s), picc(| line), port, portacath, mediport, cvc, ({_VESSEL}) line(|s),
            lines and tubes, tubes and lines, tip (in|at|projects|projecting|overlies|overlying|terminates)""",
        "pacemaker": "pacemaker(|s), pacer, defibrillator, (a|)icd, (|neuro)stimulator, pacing (lead|wire)(|s)",
        "implant": """device(|s), hardware, (prosthetic|artificial) valve, valve (prosthesis|replacement), screw(|s),
            (fixation|fusion|metallic|surgical) plate(|s), balloon pump, loop recorder""",
    },
}

# Finding -> organ phrases. The heart and the mediastinum count as findings only together with a size phrase.
ORGAN_PHRASES = {
    "cardiomegaly": "heart, cardiac",
    "wide mediastinum": "(|upper|superior) mediastin(um|al), cardiomediastin(um|al), cardi(o|a) mediastinal",
}
