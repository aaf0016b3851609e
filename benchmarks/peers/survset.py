"""The eight cohorts, as SurvSet (Drysdale 2022) gives them."""

from pathlib import Path

from SurvSet.data import SurvLoader

_LEAKS = ["num_surv2md1", "fac_in_subcohort"]  # a physician's prognosis; sampling by outcome


def write(folder: str, names: list[str]) -> None:
    """A CSV file each, shuffled, without rows of no follow-up, and with numbered levels as text."""
    loader = SurvLoader()
    spelled = {name.lower(): name for name in loader.df_ds.ds}
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        table = loader.load_dataset(spelled[name])["df"].query("time > 0")
        table = table.drop(columns=["pid", *_LEAKS], errors="ignore").sample(frac=1, random_state=0)
        for column in table.filter(like="fac_"):
            words = table[column].astype(str)
            numbered = words.str.isdigit().all() and words.nunique() > 2
            table[column] = "level " * int(numbered) + words.mask(words == "missing")
        table.columns = table.columns.str.replace("^(num|fac)_", "", regex=True)
        table.insert(0, "patient_id", range(1, len(table) + 1))
        table.to_csv(Path(folder, f"{name}.csv"), index=False)
