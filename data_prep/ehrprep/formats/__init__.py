"""The layouts of a folder of records: plain tables, MIMIC, OMOP and MEDS."""
