"""The reader of each format that has no options of its own."""

from collections.abc import Callable

from radt5_prep.archives import Archive
from radt5_prep.importers.entailment import read_healthver, read_mediqa2019_nli, read_mednli, read_radnli, read_rqe
from radt5_prep.importers.mediqa2021 import read_mediqa2021
from radt5_prep.importers.mimic_notes import read_mimic_iii_rrs, read_mimic_iv_note
from radt5_prep.importers.openi import read_openi
from radt5_prep.importers.report_tables import read_chexpert_plus, read_ct_rate, read_parrot
from radt5_prep.importers.similarity import read_biosses, read_clinicalsts, read_mqp, read_mrpc, read_stsb
from radt5_prep.output import ImportResult

# The help texts are in `commands.FORMAT_DESCRIPTIONS`, so that `--help` does not import the readers.
READERS: dict[str, Callable[[Archive], ImportResult]] = {
    "openi": read_openi,
    "mediqa2021": read_mediqa2021,
    "mimic-iv-note": read_mimic_iv_note,
    "mimic-iii-rrs": read_mimic_iii_rrs,
    "chexpert-plus": read_chexpert_plus,
    "ct-rate": read_ct_rate,
    "parrot": read_parrot,
    "mednli": read_mednli,
    "mediqa2019-nli": read_mediqa2019_nli,
    "radnli": read_radnli,
    "healthver": read_healthver,
    "rqe": read_rqe,
    "clinicalsts": read_clinicalsts,
    "stsb": read_stsb,
    "biosses": read_biosses,
    "mrpc": read_mrpc,
    "mqp": read_mqp,
}
