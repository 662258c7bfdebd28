"""FHIR and MEDS, which hold many participants at once."""

import json
from datetime import date, datetime

import polars as pl
import pytest

from mhrisk.errors import InputError
from mhrisk.importing import import_files
from mhrisk.study.survey import open_study
from training.labels.from_records import truth_from_records

LOINC, RXNORM = "http://loinc.org", "http://www.nlm.nih.gov/research/umls/rxnorm"
SNOMED, ICD10 = "http://snomed.info/sct", "http://hl7.org/fhir/sid/icd-10-cm"


def concept(system, code, display=None):
    return {"coding": [{"system": system, "code": code, "display": display}]}


def resource(kind, subject="Patient/a", **fields):
    return {"resourceType": kind, "subject": {"reference": subject}, **fields}


def observation(code, value, unit="mg/dL", time="2024-03-01T08:00:00-05:00", **fields):
    quantity = {"value": value, "unit": unit}
    return resource("Observation", code=concept(LOINC, code), valueQuantity=quantity, effectiveDateTime=time, **fields)


def request(**fields):
    return resource("MedicationRequest", authoredOn="2024-02-01T23:30:00-05:00", **fields)


def table(study, name):
    parts = [pl.read_csv(path, infer_schema=False) for path in (study / name / "imported").iterdir()]
    return sorted(pl.concat(parts).drop("glucose_mmol_l", strict=False).fill_null("").rows())


def snapshot(study):
    return {path: path.read_bytes() for path in study.rglob("*.csv")}


RACE = {
    "url": "http://hl7.org/fhir/us/core/StructureDefinition/us-core-race",
    "extension": [{"url": "ombCategory", "valueCoding": {"display": "Asian"}}],
}
RESOURCES = [
    observation("41653-7", 110, subject="urn:uuid:1"),
    observation("15074-8", 5.5, "mmol/L", "2024-03-02", subject="https://example.org/fhir/Patient/a/_history/2"),
    observation("99504-3", 95, subject="Patient/007"),
    observation("2350-7", 300),
    observation("4548-4", 7.1, "%"),
    observation("2339-0", 222, status="entered-in-error"),
    observation("2339-0", 223, status="cancelled"),
    observation("2339-0", 1.1, "g/L"),
    observation("2339-0", 224, subject="urn:uuid:nobody"),
    request(medicationCodeableConcept=concept(RXNORM, "312938", "Sertraline 100 MG")),
    request(medicationReference={"reference": "Medication/m"}),
    request(medicationCodeableConcept={"text": "Lithium"}, status="cancelled", subject="Patient/007"),
    request(medicationCodeableConcept=concept(RXNORM, "860975")),
    resource(
        "MedicationDispense",
        whenHandedOver="2024-02-03",
        medicationReference={"reference": "#x"},
        contained=[{"resourceType": "Medication", "id": "x", "code": {"text": "Insulin"}}],
    ),
    resource(
        "Condition",
        "Patient/c",
        onsetDateTime="2023-05",
        code={"coding": concept(SNOMED, "370143000")["coding"] + concept(ICD10, "F32.9")["coding"]},
    ),
    resource("Condition", "Patient/007", code=concept(ICD10, "F41.1"), verificationStatus=concept("", "refuted")),
    resource("Condition", code=concept(ICD10, "E11.9"), encounter={"reference": "Encounter/e"}),
    {"resourceType": "Encounter", "id": "e", "period": {"start": "2024-01-05T10:00:00Z"}},
    {"resourceType": "Medication", "id": "m", "code": {"text": "Metformin"}},
    {"resourceType": "Patient", "id": "d", "gender": "unknown"},
    {
        "resourceType": "Patient",
        "id": "a",
        "name": [{"family": "Wilhelmina"}],
        "address": [{"city": "Springfield"}],
        "gender": "female",
        "birthDate": "1961-04-17",
        "extension": [RACE],
    },
]


def write_bundle(path, resources):
    entries = [{"resource": one} | ({"fullUrl": "urn:uuid:1"} if "name" in one else {}) for one in resources]
    path.write_text(json.dumps({"resourceType": "Bundle", "entry": entries}, indent=1))
    return path


@pytest.mark.parametrize("form", ["bundle", "ndjson"])
def test_fhir(tmp_path, form):
    source, study = tmp_path / "fhir", tmp_path / "study"
    if form == "bundle":
        write_bundle(source, RESOURCES)
    else:
        source.mkdir()
        for kind in {one["resourceType"] for one in RESOURCES}:
            lines = "\n".join(json.dumps(one) for one in RESOURCES if one["resourceType"] == kind)
            (source / f"{kind}.ndjson").write_text(lines.replace("urn:uuid:1", "Patient/a"))
    lines = import_files([source], study)
    assert table(study, "glucose") == [
        ("007", "2024-03-01T08:00:00-05:00", "95", "sensor"),
        ("a", "2024-03-01T08:00:00-05:00", "110", "meter"),
        ("a", "2024-03-02", "99", ""),
    ]
    assert table(study, "prescriptions") == [
        ("a", "2024-02-01", "860975", "rxnorm"),
        ("a", "2024-02-01", "Metformin", ""),
        ("a", "2024-02-01", "Sertraline 100 MG", ""),
        ("a", "2024-02-03", "Insulin", ""),
    ]
    assert table(study, "claims") == [("a", "2024-01-05", "icd10", "E11.9"), ("c", "2023-05-01", "icd10", "F32.9")]
    assert (study / "participants.csv").read_text().splitlines() == [
        "participant_id,enrolled_on,gender,race,birth_year",
        "007,2024-03-01,,,",
        "a,2024-03-01,female,Asian,1961",
        "c,2023-05-01,,,",
        "d,2024-03-01,,,",
    ]
    place = "record" if form == "bundle" else "line"
    assert any(f"{place} 8: the unit is not" in line for line in lines)
    assert any(f"{place} 9: its subject" in line for line in lines)
    written = snapshot(study)
    everything = "".join(lines) + b"".join(written.values()).decode()
    assert not [secret for secret in ("Wilhelmina", "Springfield", "1961-04-17") if secret in everything]
    assert truth_from_records(open_study(study)).evidence.to_list() == [None, "sertraline", "icd10 F32.9", None]
    import_files([source], study)
    assert snapshot(study) == written


def test_two_bundles_may_use_one_urn_for_different_people(tmp_path):
    bundles = [
        write_bundle(
            tmp_path / f"{person}.json",
            [{"resourceType": "Patient", "id": person, "name": []}, observation("2339-0", value, subject="urn:uuid:1")],
        )
        for person, value in (("a", 100), ("b", 200))
    ]
    import_files(bundles, tmp_path / "study")
    assert [(row[0], row[2]) for row in table(tmp_path / "study", "glucose")] == [("a", "100"), ("b", "200")]
    with pytest.raises(InputError, match="leave out --participant"):
        import_files(bundles, tmp_path / "study", "p1")


def test_later_readings_and_attributes_complete_a_participant(tmp_path):
    study = tmp_path / "study"
    import_files([write_bundle(tmp_path / "1.json", [request(medicationCodeableConcept={"text": "Insulin"})])], study)
    import_files([write_bundle(tmp_path / "2.json", [RESOURCES[0], RESOURCES[-1]])], study)
    assert (study / "participants.csv").read_text().splitlines()[1:] == ["a,2024-03-01,female,Asian,1961"]


def test_a_model_can_score_a_study_whose_own_participants_lack_an_imported_attribute(tmp_path):
    study = tmp_path / "study"
    (study / "participants").mkdir(parents=True)
    (study / "participants" / "ours.csv").write_text("participant_id,enrolled_on\nu,2024-01-01\n")
    import_files([write_bundle(tmp_path / "b.json", [RESOURCES[0], RESOURCES[-1]])], study)
    people = open_study(study, remembered=open_study(study).plan).participants
    assert dict(zip(people.ids, people.attributes["gender"], strict=True)) == {"a": "female", "u": None}


def test_fhir_with_nothing_to_import_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no usable glucose reading"):
        import_files([write_bundle(tmp_path / "b.json", [RESOURCES[-1], observation("2350-7", 300)])], tmp_path / "s")


def test_meds(tmp_path):
    noon = datetime(2150, 3, 1, 12)
    shards = {
        "train/0": [
            (1, None, "GENDER//F", None),
            (1, datetime(2100, 4, 17), "MEDS_BIRTH", None),
            (1, noon, "LAB//50931//mg/dL", 140.1),
            (1, noon, "LAB//50931//mg/dL", None),
            (1, noon, "LAB//51478//mg/dL", 300),
            (1, noon, "DIAGNOSIS//ICD//10//F329", None),
            (1, noon, "PROCEDURE//ICD//9//3110", None),
            (1, noon, "MEDICATION//START//Sertraline", None),
            (1, noon, "MEDICATION//STOP//Lithium", None),
            (1, noon, "MEDICATION//Haloperidol//Not Given", None),
        ],
        "held_out/0": [
            (2, noon, "LOINC/14743-9", 5.5),
            (2, noon, "LOCAL//77", 120),
            (2, noon, "ICD9CM/311", None),
            (2, noon, "RxNorm/6809", None),
        ],
    }
    schema = {"subject_id": pl.Int64, "time": pl.Datetime("us"), "code": pl.String, "numeric_value": pl.Float32}
    for name, rows in shards.items():
        pl.DataFrame(rows, schema, orient="row").write_parquet(tmp_path / f"meds/data/{name}.parquet", mkdir=True)
    codes = [("LOCAL//77", None, ["LOINC/2339-0"]), ("RxNorm/6809", "metformin", None)]
    metadata = pl.DataFrame(codes, ["code", "description", "parent_codes"], orient="row")
    metadata.write_parquet(tmp_path / "meds/metadata/codes.parquet", mkdir=True)
    study = tmp_path / "study"
    import_files([tmp_path / "meds"], study)
    assert [(row[0], *row[2:]) for row in table(study, "glucose")] == [
        ("1", "140.1", ""),
        ("2", "120", ""),
        ("2", "99", "meter"),
    ]
    assert [row[2] for row in table(study, "prescriptions")] == ["Sertraline", "metformin"]
    assert [row[2:] for row in table(study, "claims")] == [("icd10", "F329"), ("icd9pcs", "3110"), ("icd9", "311")]
    assert (study / "participants.csv").read_text().splitlines()[1:] == ["1,2150-03-01,female,2100", "2,2150-03-01,,"]
    assert open_study(study).streams["glucose"].report.first_date == date(2150, 3, 1)


def test_other_parquet_is_not_meds(tmp_path):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "x.parquet")
    with pytest.raises(InputError, match="not a MEDS shard"):
        import_files([tmp_path / "x.parquet"], tmp_path / "study")
