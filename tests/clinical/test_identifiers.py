"""Tests of identifier replacement."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radt5_jax.clinical.identifiers import PLACEHOLDER, count_identifiers, replace_identifiers
from radt5_jax.tasks import TASKS

# Each {kind:text} is an identifier.
ANNOTATED_TEXTS = """
Placed by Dr. {name:Venkataraman} on {date:2024-05-20}.
Seen by Dr {name:P. J. Whitlock} today and Dr.{name:Lee}.
Dr. {name:St. Clair} and Dr. {name:De la Cruz} agree.
Per Drs. {name:Okafor} and {name:Smith-Jones}, stable.
Dr {name:O'Brien}'s drain is unchanged.
Referred by Mr {name:Müller}. Small effusion.
Mrs. {name:Hartley} was short of breath.
Reviewed with Dr. {name:May} and Dr. {name:He}.
reviewed with dr. {name:patel}. no tear.
DR. {name:WEISS} PLACED THE DRAIN.
DR {name:WEISS} REQUESTED DELAYED IMAGES.
PER TECHNOLOGIST {name:JANE DOE}, LIMITED BY PAIN.
Positive per sonographer {name:Dana Whitfield}.
Sonographer: {name:Dana Whitfield}
Technologist: {name:Whitfield}
Nurse {name:Kemp} held the patient.
The patient's daughter, {name:Mary Jones}, translated.
Patient {name:John Smith} returns for follow-up.
Patient: {name:Delgado, Marisol} MRN: {number:40718823}
Biopsy by {name:Ann B. Lee}, M.D. showed fat.
Marked with {name:Tom Reilly}, PA, in the room.
Injected by {name:Kim Tran} RN.
Scanned by {name:Jill Archer} in the ward.
As agreed with {name:Gemma Hollis}, Reporting Radiographer.
Since {date:3/2/2024}, {date:17.09.22}, {date:22-Nov-23}, {date:05JAN2020} and {date:2020/1/5}.
From {date:3/4/2020}-{date:5/6/2020}.
Since {date:4th March 2021}, {date:March 4, 2021}, {date:Sept. 9}, {date:28th of July} and {date:Feb '22}.
Since {date:11/2018}, and removed on {date:7/19}.
Due on {date:Tuesday, May 14} or {date:9 May}; new since {date:June}.
NEW SINCE {date:JULY 7 2022} AND {date:MAY 2020}.
See accession {number:25-CT-660412}, study {number:20190044871} and Acc# {number:A1234}.
NHS No: {number:999 431 7720}, MR# {number:00-58-21-94}, SSN {number:123-45-6789}, {number:RX4409126}.
Outside record {number:4400000}.
Call {phone:(617) 555-0142}, {phone:312.555.0168}, {phone:555-0134} or {phone:+44 161 496 0732}.
Call {phone:0161 496 0732}, {phone:07700 900123}, ext {phone:4471}, bleep {phone:229} or pager #{phone:28814}.
Call {phone:(212) 555-0199 x1234} about the {date:5/6} study.
Murphy sign: Positive per sonographer {name:Amy Tran} Common duct: 4 mm
Write to {email:ann.lee@example.org} or {address:12 High Street}.
""".strip().split("\n")
CLINICAL_TEXTS = """
Disc bulges at L4/5, C5/6/7, T10/11/12 and L5-S1.
Fractures of the 10/11/12 ribs, and of ribs 4-5-6.
Nodule (series 3, image 88; 3/88; 4/12) of 1.2 x 3.4 x 10.5 cm, or 10-12-14 mm.
Seen on 3/12 images. CTR 12/28. Pain for 3/52. From 1/2 to 2/3 of the lumen.
Segment 4 may contain a cyst. L4 MAY BE FRACTURED. SEGMENT 4 MAY CONTAIN A CYST.
The lesion may 2 years later recur. May represent atelectasis.
MR Angiogram shows MS Plaques. Severe MR. Mild TR. History of MS. New lesions.
SEVERE MR. MILD TR. MR IMAGING IS ADVISED. QRS 120 MS. NORMAL AXIS.
Crohn's disease, Baker cyst, Swan-Ganz catheter, Hill-Sachs lesion and Sister Mary Joseph nodule.
Chest, PA and lateral. Portable Chest, PA. Dilated Right Main, PA pressure is high.
Patient Motion limits the study. Patient Position: Supine. PATIENT UNABLE TO STAND.
Radiographs can miss Scaphoid fractures. Her sister had Breast Cancer.
Drained 500-1000 mL, with 1200 mL left. DLP 1234.56 mGy-cm. hCG 125000 mIU/mL. Platelets 150,000.
BI-RADS 4A, Lung-RADS 2, CA 19-9, T2a N2 M0, Tc-99m, I-131, COVID-19, ICD-10 R91.8, Gleason 3+4.
Mass at 10:00, 5 cm from the nipple. Quit in 2019. Gestational age 20 weeks 3 days.
Blood pressure 120/80, ejection fraction 55-60%, velocities 120 130 1400 cm/s.
Fleischner Society 2017 guidelines (Radiology 2017; 284:228-243).
Extension 125 degrees. Mobile 12 mm stone. Serial 100 mm ruler.
Dr. XXXX and Dr. ___ were present. The resident Physician agrees.
""".strip().split("\n")
ANNOTATION = re.compile(r"\{(\w+):([^}]*)\}")


@pytest.mark.parametrize("annotated_text", ANNOTATED_TEXTS)
def test_identifiers_become_placeholders_of_their_kind(annotated_text):
    text = ANNOTATION.sub(r"\2", annotated_text)
    assert replace_identifiers(text) == ANNOTATION.sub(r"[\1]", annotated_text)
    assert sorted(count_identifiers(text).elements()) == sorted(kind for kind, _ in ANNOTATION.findall(annotated_text))


@pytest.mark.parametrize("text", CLINICAL_TEXTS)
def test_clinical_text_is_unchanged(text):
    assert replace_identifiers(text) == text


TOKENS = sorted({token for text in ANNOTATED_TEXTS for token in ANNOTATION.sub(r"\2", text).split()})


@settings(max_examples=200)
@given(st.lists(st.sampled_from(TOKENS) | st.text(max_size=4), max_size=12).map(" ".join))
def test_replacement_is_idempotent_and_only_replaces(text):
    replaced_text = replace_identifiers(text)
    assert replace_identifiers(replaced_text) == replaced_text
    assert not count_identifiers(replaced_text)
    assert re.fullmatch(".+".join(map(re.escape, PLACEHOLDER.split(replaced_text))), text, re.DOTALL)


def test_a_task_replaces_identifiers_only_if_it_is_set_to():
    record = {
        "id": "12345678",
        "findings": "New since 3/4/2020.",
        "impression": "Per Dr. Lee.",
        "background": "MRN 4471",
    }
    task = TASKS["summarize"]
    assert task.prepare_records([record]) == [record]
    assert replace(task, replace_identifiers=True).prepare_records([record]) == [
        record | {"findings": "New since [date].", "impression": "Per Dr. [name].", "background": "MRN [number]"}
    ]
