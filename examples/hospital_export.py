"""Write the made-up hospital export on which the guide's examples run.

    python examples/hospital_export.py export

Every stay has one of four conditions, which decides most of its diagnoses and drugs. A few later stays come
from a second hospital, which spells every drug differently. No real patient is behind any of it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

TITLES = {
    "I50": "Heart failure",
    "I50.1": "Left ventricular failure",
    "I50.9": "Heart failure, unspecified",
    "I48": "Atrial fibrillation and flutter",
    "I48.0": "Paroxysmal atrial fibrillation",
    "J15": "Bacterial pneumonia",
    "J15.2": "Staphylococcal pneumonia",
    "J15.9": "Bacterial pneumonia, unspecified",
    "A41": "Other sepsis",
    "A41.5": "Gram-negative sepsis",
    "A41.9": "Sepsis, unspecified",
    "E11": "Type 2 diabetes",
    "E11.2": "Type 2 diabetes with kidney disease",
    "E11.6": "Type 2 diabetes with complications",
    "E16": "Other pancreatic disorders",
    "E16.2": "Hypoglycaemia",
    "S72": "Fracture of femur",
    "S72.0": "Fracture of neck of femur",
    "S72.1": "Pertrochanteric fracture",
    "M81": "Osteoporosis",
    "M81.0": "Postmenopausal osteoporosis",
    "I10": "Hypertension",
    "I": "Circulatory",
    "J": "Respiratory",
    "A": "Infectious",
    "E": "Endocrine",
    "S": "Injuries",
    "M": "Musculoskeletal",
}
# Each condition's share of the stays, mean age, risk of death, diagnoses and drugs.
CONDITIONS = [
    (0.35, 74, 0.12, "I50.1 I50.9 I48.0", "furosemide metoprolol lisinopril warfarin"),
    (0.30, 66, 0.35, "J15.2 J15.9 A41.5 A41.9", "vancomycin ceftriaxone azithromycin noradrenaline"),
    (0.20, 57, 0.08, "E11.2 E11.6 E16.2", "insulin metformin glucagon dextrose"),
    (0.15, 81, 0.12, "S72.0 S72.1 M81.0", "morphine enoxaparin cefazolin alendronate"),
]
SHARES, AGES, RISKS, CODES, DRUGS = zip(*CONDITIONS, strict=True)
rng = np.random.default_rng(0)


def draw(own, every, common, count):
    """Draw labels of the stay's own condition, with one that all stays may have and a few of any other."""
    kinds = rng.choice(3, count, p=[0.78, 0.15, 0.07])
    return [rng.choice([own.split(), [common], " ".join(every).split()][kind]) for kind in kinds]


def hospital(numbers, year):
    """Return the tables of stays, diagnoses and drug orders."""
    stays, diagnoses, orders = [], [], []
    for number in numbers:
        stay, kind = f"S{number:04}", rng.choice(len(CONDITIONS), p=SHARES)
        admitted = pd.Timestamp(year, 1, 1) + pd.Timedelta(days=rng.integers(350))
        age, died = round(rng.normal(AGES[kind], 8)), int(rng.random() < RISKS[kind])
        stays.append((stay, f"P{number * 4 // 5:04}", admitted, age, died))
        diagnoses += [(stay, code) for code in sorted(set(draw(CODES[kind], CODES, "I10", 4)))]
        for drug in draw(DRUGS[kind], DRUGS, "paracetamol", rng.integers(6, 16)):
            typed = drug.capitalize() if rng.random() < 0.1 else drug
            orders.append((stay, typed, admitted + pd.Timedelta(days=rng.integers(5))))
    return (
        pd.DataFrame(stays, columns=["stay", "person", "admitted", "age", "died"]),
        pd.DataFrame(diagnoses, columns=["stay", "icd"]),
        pd.DataFrame(orders, columns=["stay", "drug", "given"]),
    )


stays, diagnoses, orders = hospital(range(600), 2024)
_, new_diagnoses, new_orders = hospital(range(600, 640), 2025)
new_orders["drug"] = new_orders["drug"].str.upper() + rng.choice([" 10 MG TABS", " INJ"], len(new_orders))

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for name, table in {
    "stays": stays,
    "diagnoses": diagnoses,
    "orders": orders,
    "titles": pd.DataFrame(TITLES.items(), columns=["icd", "title"]),
    "new-diagnoses": new_diagnoses,
    "new-orders": new_orders,
}.items():
    table.to_csv(folder / f"{name}.csv", index=False)
