# A hospital's export, as plain tables, OMOP or MEDS. Copy this file, edit it, and run
#
#   ehrstudy check FOLDER --params hospital.yml
#   ehrstudy run hospital.yml

# The folder of records. `-p data FOLDER` overrides it.
data: hospital-export

# The survival outcome, if not coronary heart disease: prefixes of diagnosis codes, or the word death.
# outcome: ["428", "I50"]

# Local codes, as a catalogue name, or name@unit where the rows give no unit or a wrong one.
# Replace these examples. LOINC codes and the catalogue's own names need no entry.
code_map:
  RR_SYS: systolic_bp
  CHOL_MMOL: total_cholesterol@mmol/L

# If deaths come from a register that also covers patients who have left, its last day:
# deaths_linked_until: 2024-12-31

# Whether mortality is death in an ICU stay (icu) or within 36 months (visits). Left out, the number
# of stays decides, which costs the private model a fiftieth of its budget.
# care: visits

# Only for tables whose own cells do not settle 01/02/2024 or 1.234:
# date_order: day_first
# decimal_mark: comma

# Listing the vitals and labs that the hospital measures keeps the models small, and a small
# private model takes less noise. List them from what you know, not from these patients' rows.
# variables: [systolic_bp, diastolic_bp, total_cholesterol, hdl, glucose, creatinine, smoker]

# Write none if the dates were shifted to hide identities.
period_basis: years

# The target of the private logistic regression, which is 1 in the privacy chapters unless you set
# it. Set here, it also makes `fit`, `evaluate` and a comparison on your own question private.
# epsilon: 1

# The column of the patients table whose groups the influence chapter compares.
influence_group: race
