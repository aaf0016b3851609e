"""What a MEDS code means. The standard fixes only those of birth and death.

The other shapes are those that its conversions write. MIMIC_IV_MEDS writes ``LAB//item//unit`` or
``LAB//RESULT//item//unit``. From OMOP, meds_etl writes a concept's code (``LOINC/8480-6``), and
OMOP_MEDS its number (``LOINC//3004249``, ``SNOMED//4329847//start``), which the metadata explain.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ehrprep import catalogue
from ehrprep.formats.omop_concepts import INPATIENT, INTENSIVE_CARE

# Codes whose first piece is itself the role.
_NAMED_ROLES = (
    "MEDS_BIRTH",
    "MEDS_DEATH",
    "HOSPITAL_ADMISSION",
    "HOSPITAL_DISCHARGE",
    "ICU_ADMISSION",
    "ICU_DISCHARGE",
    "INFUSION_START",
    "INFUSION_END",
    "GENDER",
    "SEX",
    "RACE",
    "ETHNICITY",
)
# The first pieces of the codes of measurements, and the kind of event that each is.
_RESULTS = {
    "LAB": "lab",
    "LABITEM": "lab",
    "ITEM": "lab",
    "VITAL": "vital",
    "VITALS": "vital",
    "SUBJECT_FLUID_OUTPUT": "vital",
}
# The role of a row that says which OMOP table it came from. Rows of the rest are not used.
_TABLES = {
    "condition": "diagnosis",
    "condition_occurrence": "diagnosis",
    "drug_exposure": "medication",
    "measurement": "lab",
    "observation": "lab",
    "procedure": "procedure",
    "procedure_occurrence": "procedure",
}
_PROCEDURES = r"CPT4?|HCPCS|ICD-?9PROC|ICD-?10PCS|OPCS4?"
_PROCEDURE_SYSTEMS = {"ICD9": "ICD9PROC", "ICD10": "ICD10PCS", "START": "ITEM"}
_UNUSED_TABLES = r"(device|visit|note|specimen|observation_period)\w*|\w+_era"
_ICD = r"ICD-?(9|10)(CM|GM|CN)?"
_DRUGS = r"RXNORM.*|NDC"
_NOT_GIVEN = r"(?i)\bnot\b|^hold|^delayed$|stopped|^removed$"
_CLINIC = r"Blood Pressure|Weight|Height|BMI|eGFR"


class CodeMetadata(NamedTuple):
    """A code's row in ``metadata/codes.parquet``."""

    description: str | None = None
    parents: tuple[str, ...] = ()


class Meaning(NamedTuple):
    """A code's ``role`` (a kind of event, one of MEDS's own, or "other"), and what it names.

    ``stored`` says that the row's time is when the result was filed, not when it was sampled.
    """

    role: str
    name: str | None = None
    unit: str | None = None
    system: str | None = None
    aliases: str | None = None
    stored: bool = False


def _pieces(code: str) -> list[str]:
    return [piece.strip() for piece in (code.split("//") if "//" in code else code.split("/", 1))]


def _concept(code: str) -> tuple[str, str]:
    """The vocabulary, in upper case, and the code within it."""
    head, *rest = _pieces(code)
    return head.upper(), rest[0] if rest else ""


def dictionary_keys(code: str) -> list[tuple[str, str]]:
    """Each system and code under which `Records.concept_names` holds a code's description."""
    head, *rest = _pieces(code)
    head, keys = head.upper().removeprefix("MIMIC_IV_"), [("", code)]
    if not rest:
        return keys
    if head in _RESULTS:
        is_staged = rest[0] in ("RESULT", "SPECIMEN_COLLECTED") and len(rest) > 1
        keys.append(("ITEM", rest[1 if is_staged else 0].removeprefix("LOINC/")))
    elif head == "DIAGNOSIS":
        keys.append(("".join(rest[:-1]), rest[-1]))
    elif head == "PROCEDURE":
        system = "".join(rest[:-1])
        keys.append((_PROCEDURE_SYSTEMS.get(system, system), rest[-1]))
    else:
        keys.append((head, rest[0]))
        if "//" in code and re.fullmatch(r"\d{5,}", rest[0]) and rest[1:] in ([], ["start"]):
            keys.append(("OMOP", rest[0]))
    return keys


@dataclass(frozen=True)
class Glossary:
    """What is known about a data set's codes without looking at its patients.

    Attributes:
        metadata: by code.
        local: the kind of catalogue entry to which the user maps each lower-case code.
        measured: the lower-case codes of the catalogue's vitals and labs.
    """

    metadata: Mapping[str, CodeMetadata]
    local: Mapping[str, str]
    measured: Collection[str]

    def meaning(self, code: str, table: str | None, numeric: bool) -> Meaning:
        """The meaning of a row, which may name an OMOP ``table`` and may be ``numeric``."""
        piece = [*_pieces(code), "", ""]
        head = piece[0].upper().removeprefix("MIMIC_IV_")
        if code.lower() in self.local and not head.startswith("INFUSION"):
            alias = ":".join(_concept(code)) if re.fullmatch(f"{_ICD}|SNOMED", head) else None
            return Meaning(self.local[code.lower()], code, self._unit(head, piece), aliases=alias)
        if head in _NAMED_ROLES:
            return Meaning(head, piece[1])
        if head in _RESULTS:
            if piece[1] == "SPECIMEN_COLLECTED":
                return Meaning("other")
            stored = piece[1] == "RESULT"
            item = piece[2] if stored else piece[1]
            name = self._variable(code, item.removeprefix("LOINC/") or code)
            return Meaning(_RESULTS[head], name, self._unit(head, piece), stored=stored)
        if head == "DIAGNOSIS":
            *system, name = _pieces(code)[1:] or [code]
            return self._diagnosis(code, ("".join(system), name))
        if head == "PROCEDURE" and piece[1] != "END":
            *system, name = _pieces(code)[1:] or [code]
            return Meaning("procedure", name, system="".join(system).replace("START", "ITEM"))
        if head in ("MEDICATION", "DRUG"):
            return self._medication(code, piece)
        if head == "VISIT" and piece[1] in map(str, INPATIENT):
            place = "ICU" if int(piece[1]) in INTENSIVE_CARE else "HOSPITAL"
            roles = {"start": f"{place}_ADMISSION", "end": f"{place}_DISCHARGE"}
            return Meaning(roles.get(piece[2], "other"))
        if head == "SUBJECT_WEIGHT_AT_INFUSION" or piece[2] == "end":
            return Meaning("other")
        if re.match(_CLINIC, code) and not numeric:
            return Meaning("clinic", code)
        return self._from_vocabulary(code, (table or "").lower(), numeric)

    def lacks(self, code: str) -> bool:
        """Whether a code is a mere number that neither the metadata nor the user explain."""
        numbered = re.fullmatch(r"(?i)(rxnorm[^/]*|ndc)//?\w+|loinc//\d+|[^/]+//\d+//start", code)
        keys = (code.lower(), _concept(code)[1].lower())
        explained = any(self._described(code)) or any(key in self.local for key in keys)
        return bool(numbered) and not explained and _concept(code)[0] != "VISIT"

    def _medication(self, code: str, piece: list[str]) -> Meaning:
        """The meaning of ``MEDICATION//name//status`` or ``MEDICATION//START//name``."""
        name, *statuses = piece[2:3] if piece[1] == "START" else piece[1:]
        withheld = any(re.search(_NOT_GIVEN, status) for status in statuses)
        role = "other" if withheld or name in ("STOP", "UNK") else "medication"
        coded = [_concept(name)] if name.upper().startswith("RXNORM/") else []
        if re.fullmatch(r"(?i)(rxnorm/)?\d+", name):
            name = self._drug(code, name)
        return Meaning(role, name or code, aliases=self._aliases(code, *coded))

    def _unit(self, head: str, piece: list[str]) -> str | None:
        if head not in (*_RESULTS, "LOINC"):
            return None
        unit = piece[3] if piece[1] == "RESULT" else piece[2]
        return None if unit in ("", "UNK") else unit

    def _from_vocabulary(self, code: str, table: str, numeric: bool) -> Meaning:
        """The meaning of ``VOCABULARY/code``, from its table or else from its vocabularies."""
        if re.fullmatch(_UNUSED_TABLES, table):
            return Meaning("other")
        head, name = _concept(code)
        vocabularies = [head, *(vocabulary for vocabulary, _ in self._parents(code))]
        role = _TABLES.get(table)
        if table == "observation" and not numeric:
            role = "diagnosis" if re.fullmatch(_ICD, head) else "observation"
        elif role is None:
            if any(re.fullmatch(_ICD, vocabulary) for vocabulary in vocabularies):
                role = "diagnosis"
            elif any(re.fullmatch(_DRUGS, vocabulary) for vocabulary in vocabularies):
                role = "medication"
            elif numeric or "LOINC" in vocabularies:
                role = "lab"
            elif any(re.fullmatch(_PROCEDURES, vocabulary) for vocabulary in vocabularies):
                role = "procedure"
            else:
                role = "diagnosis" if "SNOMED" in vocabularies else "other"
        if self._is_number(code):
            concept = ("OMOP", name)
        elif name:
            concept = (head, name)
        else:
            concept = ("", code)
        if role == "diagnosis":
            return self._diagnosis(code, concept)
        if role == "medication":
            return Meaning(role, self._drug(code, code), aliases=self._aliases(code, concept))
        if role in catalogue.UNLISTED:
            return Meaning(role, concept[1], system=concept[0], aliases=self._aliases(code))
        return Meaning(role, self._variable(code, name if head == "LOINC" and name else code))

    def _described(self, code: str) -> CodeMetadata:
        bare = self.metadata.get(code.removesuffix("//start"), CodeMetadata())
        exact = self.metadata.get(code, bare)
        return CodeMetadata(exact.description or bare.description, exact.parents or bare.parents)

    def _parents(self, code: str) -> list[tuple[str, str]]:
        return [_concept(parent) for parent in self._described(code).parents]

    def _aliases(self, code: str, *concepts: tuple[str, str]) -> str:
        return "|".join(":".join(concept) for concept in (*concepts, *self._parents(code)))

    def _is_number(self, code: str) -> bool:
        """Whether an event is given by its concept's number, and not by the concept's code."""
        return bool(re.fullmatch(r"[^/]+//\d{5,}//start", code) and self._parents(code))

    def _mapped(self, names: list[str], kinds: Collection[str]) -> str | None:
        """Return the first of the ``names`` that the user maps to one of the ``kinds``."""
        return next((name for name in names if self.local.get(name.lower()) in kinds), None)

    def _variable(self, code: str, name: str) -> str:
        """A measurement's own ``name``, unless only one of its parents is a known variable."""
        parents = [parent for _, parent in self._parents(code)]
        loinc = [parent for head, parent in self._parents(code) if head == "LOINC"]
        mapped = self._mapped([name, _concept(code)[1], *parents], catalogue.MEASURED)
        if mapped or name.lower() in self.measured:
            return mapped or name
        # The parents of a LOINC code are broader than it. Those of any other code translate it.
        if _concept(code)[0] == "LOINC" and not name.isdecimal():
            return name
        return next((parent for parent in loinc if parent.lower() in self.measured), name)

    def _diagnosis(self, code: str, concept: tuple[str, str]) -> Meaning:
        """A diagnosis under its standard code, with its own and its other parents as aliases."""
        codes = [concept, *self._parents(code)]
        mapped = self._mapped([name for _, name in codes], ["diagnosis"])
        standard = [pair for pair in codes if pair[0] == "SNOMED"]
        icd = [pair for pair in codes if re.fullmatch(_ICD, pair[0], re.IGNORECASE)]
        chosen_by_user = [pair for pair in codes if pair[1] == mapped]
        system, name = [*chosen_by_user, *standard, *icd, concept][0]
        return Meaning(
            "diagnosis", name, system=system or None, aliases=self._aliases(code, concept)
        )

    def _drug(self, code: str, name: str) -> str:
        """A drug's name, from its description or a parent's; failing that, the ``name`` given."""
        parents = self._described(code).parents
        keys = [name, *(_concept(candidate)[1] for candidate in (code, *parents))]
        mapped = self._mapped(keys, ["medication"])
        standard = [parent for parent in parents if parent.upper().startswith("RXNORM")]
        order = (code, *standard) if code.upper().startswith("RXNORM") else (*standard, code)
        names = (self._described(candidate).description for candidate in order)
        return mapped or next(filter(None, names), name)
