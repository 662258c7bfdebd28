"""What a MEDS code stands for. The standard fixes no vocabulary, so these are the spellings of its common ETLs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mhrisk.importing.records import METER, unit_column
from mhrisk.importing.vocabularies import GLUCOSE_LOINC, MEDICINE_SYSTEMS, GlucoseTest, gender_name, system_name
from mhrisk.names import header_key
from mhrisk.study.glucose_values import MG_DL


class Meaning(NamedTuple):
    table: str  # or the attribute's name
    text: str = ""  # the drug, the code or the attribute's value
    system: str = ""
    kind: str = ""
    stated_unit: str = ""
    usual_unit: str = ""


_ATTRIBUTES = {"gender": "gender", "sex": "gender", "race": "race", "ethnicity": "ethnicity"}
_MEDICINE_PREFIXES = ("medication", "drug", "prescription", "mimicivdrug")
_DIAGNOSIS_PREFIXES = ("diagnosis", "condition", "dx")
_NOT_GIVEN = re.compile(r"stop|end|stopped.*|not.*|hold.*|held|refused|cancelled")
_NO_NAME = ("start", "unk", "")
_MIMIC_PREFIXES = ("lab", "mimicivlabitem", "mimicivitem")
_MIMIC_ITEMS = {
    **dict.fromkeys(("50809", "50931", "52027", "52569", "220621", "226537"), GlucoseTest(MG_DL, "")),
    "225664": GlucoseTest(MG_DL, METER),
}
_PLAIN_GLUCOSE = (["glucose"], ["bloodglucose"], ["bedsideglucose"])


def meaning_of(code: str, description: str, parents: Sequence[str]) -> Meaning | None:
    """`description` and `parents` come from the data set's `metadata/codes.parquet`."""
    parts = _parts(code)
    prefix = header_key(parts[0])
    if code in ("MEDS_BIRTH", "SNOMED/184099003"):
        return Meaning("birth_year")
    if prefix in _ATTRIBUTES:
        value = " ".join(parts[1:])
        return Meaning(_ATTRIBUTES[prefix], gender_name(value) if _ATTRIBUTES[prefix] == "gender" else value)
    standard = [found for spelling in (code, *parents) if (found := _standard_code(_parts(spelling)))]
    if prefix in _MEDICINE_PREFIXES or (standard and standard[0][0] in MEDICINE_SYSTEMS):
        return _medicine(parts, description, standard)
    if test := _glucose_test(parts, standard):
        # MIMIC-IV puts the unit after the item, as in LAB//50931//mg/dL.
        units = [part for part in parts[1:] if unit_column(part) or re.fullmatch(r"\D+/\D+", part)]
        return Meaning("glucose", kind=test.kind, stated_unit=units[0] if units else "", usual_unit=test.unit)
    # A measurement or a visit may have a SNOMED parent too.
    if prefix in (*_DIAGNOSIS_PREFIXES, "procedure", "hcpcs") or _standard_code(parts):
        claims = (Meaning("claims", text, system) for system, text in standard if system != "loinc")
        return next(claims, None) or (_local_diagnosis(parts) if prefix in _DIAGNOSIS_PREFIXES else None)
    return None


def _local_diagnosis(parts: list[str]) -> Meaning:
    """Kept even in an unknown system, so that labelling stops on it and does not take everyone for a control."""
    # E and V start codes in ICD-9 as well.
    is_icd10 = re.fullmatch(r"[A-DF-UW-Z]\d\d\.?\w{0,4}", parts[-1])
    return Meaning("claims", parts[-1], "icd10" if is_icd10 else "local")


def _parts(code: str) -> list[str]:
    return [part.strip() for part in (code.split("//") if "//" in code else code.split("/", 1))]


def _standard_code(parts: list[str]) -> tuple[str, str] | None:
    """The system and the code in `ICD10CM/F32.9`, `LAB//LOINC//2339-0` or `DIAGNOSIS//ICD//10//F329`."""
    parts = "/".join(parts).split("/")
    for place in range(1, len(parts)):
        if system := system_name("".join(parts[:place])) or system_name(parts[place - 1]):
            # MIMIC-IV's HCPCS events hold a description where the code would be.
            return (system, parts[place]) if re.fullmatch(r"[\w.-]*\d[\w.-]*", parts[place]) else None
    return None


def _glucose_test(parts: list[str], standard: list[tuple[str, str]]) -> GlucoseTest | None:
    if loinc := [code for system, code in standard if system == "loinc"]:
        return next((GLUCOSE_LOINC[code] for code in loinc if code in GLUCOSE_LOINC), None)
    if header_key(parts[0]) in _MIMIC_PREFIXES and len(parts) > 1 and (test := _MIMIC_ITEMS.get(parts[1])):
        return test
    if len(parts) > 1 and header_key(parts[0]) == "lab" and parts[1] in GLUCOSE_LOINC:
        return GLUCOSE_LOINC[parts[1]]
    words = [header_key(part) for part in parts if header_key(part) != "lab" and not unit_column(part)]
    return GlucoseTest("", "") if words in _PLAIN_GLUCOSE else None


def _medicine(parts: list[str], description: str, standard: list[tuple[str, str]]) -> Meaning | None:
    if any(_NOT_GIVEN.fullmatch(header_key(part)) for part in parts[1:]):
        return None
    names = [] if _standard_code(parts) else [part for part in parts[1:] if header_key(part) not in _NO_NAME]
    if name := names[0] if names and not names[0].isdigit() else description:
        return Meaning("prescriptions", name)
    return next((Meaning("prescriptions", code, system) for system, code in standard), None)
