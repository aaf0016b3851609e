"""Rewrite the tables that end docs/parameters.md from the parameters' own declarations."""

import json

from ehrstudy.book_files import SOURCE
from ehrstudy.parameters import Parameters

HEADING = "## All parameters\n"


def tables() -> str:
    """One Markdown table for each section, with each parameter's default and meaning."""
    defaults = Parameters().model_dump(mode="json")
    lines = [HEADING]
    for section in sorted(Parameters.__bases__, key=lambda section: section.__name__):
        summary = str(section.__doc__).splitlines()[0]
        lines.append(f"### {section.__name__.removesuffix('Section')}\n\n{summary}\n")
        lines.append("| Name | Default | Meaning |\n|---|---|---|")
        for name, field in Parameters.model_fields.items():
            if name in section.__annotations__:
                lines.append(f"| `{name}` | `{json.dumps(defaults[name])}` | {field.description} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    page = SOURCE / "docs" / "parameters.md"
    page.write_text(page.read_text("utf-8").partition(HEADING)[0] + tables(), "utf-8")
