"""Sex and race as people write them, as SQL macros that every format's reader uses."""

_LATIN = r"(hispanic|latin[aoxe]|spanish)"
_UNKNOWN = (
    r"unknown|unk|unable|declin\w*|refus\w*|missing|null|none|n a|unspecified|unreported"
    r"|unrecorded|unavailable|undisclosed|undetermined|withheld|prefers? not|(choose|chose) not"
    r"|no (information|matching concept|answer|data|response)|(do not|don t|does not) (know|wish)"
    r"|not (specified|recorded|reported|stated|known|given|available|asked|provided|collected"
    r"|disclosed|obtained|answered|documented|applicable)"
)
# What is said about being Hispanic without saying that the patient is.
_NOT_HISPANIC = (
    rf"\b((non|not|no|unknown if|unknown whether) ?(of )?{_LATIN}( (or |nor |and )?({_LATIN}|a))*"
    rf"( origin)?|{_LATIN} (origin |ethnicity )?(unknown|no)$|nh)\b"
)
_HISPANIC = (
    r"hispanic|latin[aoxe]|(latin|south|central) american|mexican|chican[ao]|puerto rican|cuban"
)
_SEVERAL = r"multi\w*|mixed|biracial|two or more|more than one|non ?(white|black|asian)"
_RACES = {
    "White": r"white|caucasian|portuguese|european|^w$",
    "Black": r"black|african american|afro\w*|^african$|^b$",
    "Asian": r"asian|chinese|japanese|korean|vietnamese|filipino",
}
_NATIVE = r"american indian|alaskan? native|native american|native hawaiian"
# Labels that mean a whole group, so that nothing is lost by giving them its name.
_SYNONYMS = (
    r"(white|caucasian|white (or )?caucasian|caucasian (or )?white|black|asian|other"
    r"|(black (or )?)?african american|african american (or )?black"
    r"|(hispanic|latin[aoxe])( (or )?(latin[aoxe]|hispanic|a))*)( alone| only)?"
)
_FEMALE = "f|female|woman|girl"
_MALE = "m|male|man|boy"
_NEITHER = r"u|o|x|other|non ?binary|intersex|indeterminate|ambiguous|diverse"


def _has(words: str) -> str:
    return rf"regexp_matches(words, '\b({words})\b')"


_NAMED = " + ".join(f"{_has(words)}::INTEGER" for words in (*_RACES.values(), _NATIVE))

MACROS = rf"""
CREATE MACRO words_of(text) AS trim(regexp_replace(lower(text::TEXT), '[^\pL\pN]+', ' ', 'g'));
CREATE MACRO sex_of(text) AS CASE
    WHEN regexp_full_match(words_of(text), '{_FEMALE}') THEN 'F'
    WHEN regexp_full_match(words_of(text), '{_MALE}') THEN 'M' END;
CREATE MACRO is_unknown(text) AS
    regexp_matches(words_of(text), '^(patient |asked but )?({_UNKNOWN})\b|^$');
CREATE MACRO is_sex(text) AS
    is_unknown(text) OR regexp_full_match(words_of(text), '{_FEMALE}|{_MALE}|{_NEITHER}');
CREATE MACRO race_words(text) AS trim(regexp_replace(words_of(text), '{_NOT_HISPANIC}', '', 'g'));
CREATE MACRO race_in(words) AS CASE
    WHEN {_has(_HISPANIC)} THEN 'Hispanic'
    WHEN {_has(_SEVERAL)} OR {_NAMED} > 1 THEN 'Other'
    {" ".join(f"WHEN {_has(words)} THEN '{race}'" for race, words in _RACES.items())}
    WHEN regexp_matches(words, '\pL') AND NOT {_has(_UNKNOWN + "|^u$")} THEN 'Other' END;
CREATE MACRO race_of(text) AS list_transform([race_words(text)], lambda words: race_in(words))[1];
CREATE MACRO race_or_label(text) AS CASE
    WHEN regexp_full_match(race_words(text), '{_SYNONYMS}') THEN race_of(text)
    WHEN NOT is_unknown(text) THEN text END;
"""
"""``sex_of`` gives F, M or NULL. ``race_of`` gives White, Black, Asian, Hispanic, Other or NULL.
``race_or_label`` does so only for another name of a whole group, and keeps any other label."""
