"""What each kind of FHIR resource says. Names, addresses and the day of birth are never taken."""

import re
from collections.abc import Iterator

from mhrisk.importing.export import Attributes
from mhrisk.importing.json_files import Json, objects_at, text_at
from mhrisk.importing.records import unit_column
from mhrisk.importing.vocabularies import GLUCOSE_LOINC, MEDICINE_SYSTEMS, gender_name, system_name
from mhrisk.names import header_key

Cells = dict[str, str]
_NEVER_HAPPENED = ("entered-in-error", "cancelled", "refuted", "declined", "draft")
_DIAGNOSIS_SYSTEMS = ("icd10", "icd9", "snomed")
_DATES = {
    "Observation": ("effectiveDateTime", "effectiveInstant", "effectivePeriod.start", "issued"),
    "MedicationRequest": ("authoredOn", "dispenseRequest.validityPeriod.start"),
    "MedicationDispense": ("whenHandedOver", "whenPrepared"),
    "Condition": ("onsetDateTime", "onsetPeriod.start", "recordedDate", "assertedDate"),
    "Encounter": ("period.start",),
}
_TYPES = {name.lower(): name for name in (*_DATES, "Bundle", "Patient", "Medication")}


def type_of(resource: Json) -> str:
    """The type in its proper spelling, or "" for one that is not read."""
    return _TYPES.get(header_key(text_at(resource, "resourceType")), "")


def patient_attributes(patient: Json) -> Attributes:
    attributes = {"gender": gender_name(text_at(patient, "gender"))}
    for extension in objects_at(patient, "extension"):
        if name := re.search(r"us-core-(race|ethnicity)$", text_at(extension, "url")):
            attributes[name[1]] = _category(extension)
    if year := re.match(r"\d{4}", text_at(patient, "birthDate")):
        attributes["birth_year"] = year[0]
    return {name: value for name, value in attributes.items() if value}


def _category(extension: Json) -> str:
    """US Core's coded categories are preferred to its free text, which differs from one clerk to the next."""
    parts = objects_at(extension, "extension")
    coded = {text_at(part, "valueCoding", "display") for part in parts if part.get("url") == "ombCategory"}
    return " and ".join(sorted(coded - {""})) or text_at(parts, "valueString")


def reason_to_leave_out(resource: Json) -> str | None:
    statuses = [text_at(resource, "status"), text_at(resource, "verificationStatus")]
    statuses += [text_at(coding, "code") for coding in objects_at(resource, "verificationStatus", "coding")]
    if resource.get("doNotPerform") is True:
        return "marked doNotPerform"
    return next((f"marked {status.lower()}" for status in statuses if status.lower() in _NEVER_HAPPENED), None)


def date_of_resource(resource: Json) -> str:
    dates = (text_at(resource, *path.split(".")) for path in _DATES[type_of(resource)])
    written = next(filter(None, dates), "")
    # A diagnosis may be dated to a year or a month. A reading may not.
    if type_of(resource) != "Observation" and re.fullmatch(r"\d{4}(-\d\d)?", written):
        return f"{written}-01-01"[:10]
    return written


def _codings(concept: object) -> list[tuple[str, str]]:
    """Each code, after its system: by the study's name for it or, failing that, its URI."""
    written = [(text_at(coding, "system"), text_at(coding, "code")) for coding in objects_at(concept, "coding")]
    return [(system_name(system) or system, code) for system, code in written if code]


def glucose_cells(observation: Json) -> Iterator[Cells]:
    """An Observation may be a panel, with its glucose in a component."""
    for part in (observation, *objects_at(observation, "component")):
        codes = [code for system, code in _codings(part.get("code")) if system in ("loinc", "")]
        tests = [GLUCOSE_LOINC[code] for code in codes if code in GLUCOSE_LOINC]
        if not tests or "dataAbsentReason" in part:
            continue
        units = [unit for key in ("code", "unit") if (unit := text_at(part, "valueQuantity", key))]
        yield {
            "value": text_at(part, "valueQuantity", "value") or text_at(part, "valueString"),
            "unit": next(filter(None, map(unit_column, units)), "") if units else tests[0].unit,
            "kind": max(test.kind for test in tests),
        }


def medicine_cells(concept: object) -> Cells | None:
    """The shipped lists know medicines by name, so a code is the last resort."""
    display, text = text_at(concept, "coding", "display"), text_at(concept, "text")
    if display or text:
        # Either one may be the only one to name the medicine.
        fuller = max(display, text, key=len)
        says_both = all(name.casefold() in fuller.casefold() for name in (display, text))
        return {"drug": fuller if says_both else f"{text} ({display})", "system": ""}
    codings = _codings(concept)
    known = [coding for coding in codings if coding[0] in MEDICINE_SYSTEMS]
    return next(({"drug": code, "system": system} for system, code in known or codings), None)


def diagnosis_cells(condition: Json) -> list[Cells]:
    """One Condition is often coded in several systems. The one that lists are likeliest to cover is kept."""
    codings = _codings(condition.get("code"))
    systems = [system for system, _ in codings]
    best = next((system for system in (*_DIAGNOSIS_SYSTEMS, *systems) if system in systems), None)
    return [{"system": system, "code": code} for system, code in codings if system == best]
