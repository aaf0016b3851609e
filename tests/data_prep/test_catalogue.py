"""The catalogue's codes, against the check digits that LOINC and SNOMED CT give them."""

from ehrprep import catalogue

_VERHOEFF_PERMUTATION = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)


def passes_luhn(code):
    total = 0
    for place, digit in enumerate(map(int, reversed(code.replace("-", "")))):
        total += sum(divmod(2 * digit, 10)) if place % 2 else digit
    return total % 10 == 0


def dihedral_product(left, right):
    """The product in the symmetry group of a pentagon: 0 to 4 rotate, and 5 to 9 reflect."""
    rotation = (left + right) % 5 if left < 5 else (left - right) % 5
    return rotation if (left < 5) == (right < 5) else rotation + 5


def passes_verhoeff(code):
    product = 0
    for place, digit in enumerate(map(int, reversed(code))):
        for _ in range(place % 8):
            digit = _VERHOEFF_PERMUTATION[digit]
        product = dihedral_product(product, digit)
    return product == 0


def codes_in(column):
    entries = (entry for cell in catalogue.table()[column] for entry in catalogue.entries(cell))
    return [entry.partition("=")[0].partition("@")[0] for entry in entries]


def test_each_check_accepts_one_last_digit():
    assert [digit for digit in range(10) if passes_luhn(f"7992739871-{digit}")] == [3]
    assert [digit for digit in range(10) if passes_verhoeff(f"236{digit}")] == [3]


def test_every_loinc_code_has_its_check_digit_and_one_meaning():
    codes = codes_in("loinc")
    assert [code for code in codes if not passes_luhn(code)] == []
    assert len(set(codes)) == len(codes)


def test_every_snomed_code_has_its_check_digit_and_one_meaning():
    codes = codes_in("snomed")
    assert [code for code in codes if not passes_verhoeff(code)] == []
    assert len(set(codes)) == len(codes)
