"""MIMIC files blood gases from any vessel under the same items; another row names the specimen."""

from ehrprep.formats.extract import Folder

SPECIMEN_ITEMS = (50800, 52028, 52033)  # in MIMIC-III, and in MIMIC-IV before and since 2.0
# The laboratory's item, and then the items under which the ICU's chart copies it as arterial.
_GASES = {
    "po2": (50821, 779, 220224),
    "pco2": (50818, 778, 220235),
    "ph": (50820, 780, 1126, 4753, 223830),
    "oxygen_saturation": (50817, 834, 220227),
}
_CAPILLARY_PH = 4202
ITEMS = (*(item for items in _GASES.values() for item in items), _CAPILLARY_PH)


def by_specimen(folder: Folder, rows: str) -> str:
    """The ``rows`` of `ITEMS`, with a ``code`` such as venous_po2 where they are not arterial.

    ``rows`` has subject_id, charttime, item, value, valueuom and specimen_id. A result whose
    specimen is not named keeps its item.
    """
    gas = " ".join(f"WHEN item IN {items} THEN '{name}'" for name, items in _GASES.items())
    laboratory = tuple(items[0] for items in _GASES.values())
    folder.db.execute(
        f"""CREATE TABLE gases AS WITH specimens AS (
            SELECT subject_id, charttime, coalesce(specimen_id, -1) AS specimen,
                if(bool_and(regexp_matches(said, '^(central |mixed |peripheral )?(ven|mix)')),
                    'venous', 'nonarterial') AS site
            FROM (
                SELECT *, words_of(coalesce(nullif(value, '___'), comments)) AS said
                FROM labevents WHERE itemid IN {SPECIMEN_ITEMS}
            ) GROUP BY ALL
            HAVING bool_or(regexp_matches(said, '^[a-z]') AND said NOT LIKE 'art%'
                AND NOT is_unknown(said))
        ), results AS (
            SELECT *, CASE {gas} END AS gas,
                if(item IN {laboratory}, coalesce(specimen_id, -1), NULL) AS specimen
            FROM ({rows})
        ) FROM results LEFT JOIN specimens USING (subject_id, charttime, specimen)"""
    )
    return f"""SELECT subject_id, charttime, item, value, valueuom, coalesce(
            if(item = {_CAPILLARY_PH}, 'nonarterial_ph', NULL),
            if(item IN {laboratory}, site, copied) || '_' || gas, item::TEXT) AS code
        FROM gases LEFT JOIN (
            SELECT subject_id, charttime, gas, value, min(site) AS copied FROM gases
            WHERE site IS NOT NULL GROUP BY ALL
        ) USING (subject_id, charttime, gas, value)"""
