"""Drug names as pharmacies write them, and claim codes, each with a relative weight. All are model-written.

They are kept apart from the lists that label a study, so that a simulated study exercises those lists.
"""

DIABETES_DRUGS = {
    "Metformin HCl 500 MG Oral Tablet": 30,
    "metFORMIN ER 750mg tab": 15,
    "GLIPIZIDE 5 MG TABLET": 10,
    "Lantus SoloStar 100 UNIT/ML": 12,
    "Insulin Lispro (Human) 100 UNIT/ML": 8,
    "JARDIANCE 10MG TAB": 8,
    "Januvia 100 mg tablet": 7,
    "Trulicity 1.5 MG/0.5ML Pen": 6,
    "Ozempic (0.25 or 0.5 MG/DOSE)": 4,
}
OTHER_DRUGS = {
    "Atorvastatin Calcium 40 MG": 30,
    "LISINOPRIL 10 MG TABLET": 25,
    "amLODIPine Besylate 5mg": 12,
    "Losartan Potassium-HCTZ 50-12.5 MG": 10,
    "Levothyroxine Sodium 50 MCG": 10,
    "Omeprazole DR 20 mg capsule": 10,
    "Metoclopramide HCl 10 MG": 3,
}
MENTAL_HEALTH_DRUGS = {
    "Sertraline HCl 50 MG Oral Tablet": 22,
    "Escitalopram Oxalate 10 MG": 18,
    "BuPROPion XL (Once Daily) 150 MG": 14,
    "FLUoxetine HCl 20mg cap": 12,
    "CITALOPRAM HBR 20 MG TABLET": 9,
    "Venlafaxine HCl ER 75 MG": 7,
    "busPIRone HCl 10 MG": 5,
    "PARoxetine HCl 20 MG": 4,
    "Lexapro 20 mg tablet": 3,
    "ZOLOFT 100MG TAB": 2,
    "ARIPiprazole 5 MG": 3,
    "Lithium Carbonate ER 300 MG": 1,
}
# Often given for nerve pain, sleep or sedation, so alone they settle nothing.
AMBIGUOUS_DRUGS = {
    "DULoxetine HCl DR 60 MG": 40,
    "traZODone HCl 50 MG Tablet": 30,
    "AMITRIPTYLINE HCL 25 MG TAB": 15,
    "LORazepam 0.5 mg tablet": 15,
}

ROUTINE_DIAGNOSES = {"E11.9": 35, "E11.65": 15, "E1142": 6, "I10": 20, "E78.5": 14, "Z00.00": 6, "M54.5": 4}
ROUTINE_PROCEDURES = {"99213": 35, "99214": 25, "83036": 25, "80061": 15}
SCREENING_DIAGNOSES = {"Z13.31": 3, "Z13.39": 1}
SCREENING_PROCEDURES = {"96127": 3, "G0444": 2}
NICOTINE_DIAGNOSES = {"F17.210": 3, "F17200": 1}
MENTAL_HEALTH_DIAGNOSES = {"F32.9": 28, "F33.1": 18, "F41.1": 24, "F419": 16, "F43.23": 6, "F43.10": 4, "F31.9": 4}
MENTAL_HEALTH_PROCEDURES = {"90834": 45, "90837": 35, "90791": 12, "90792": 8}
