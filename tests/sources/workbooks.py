"""The least that makes an .xlsx file."""

import io
import zipfile
from datetime import datetime, timedelta
from xml.sax.saxutils import escape

import pandas as pd

_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _cell(place, value):
    if pd.isna(value):
        return ""
    if isinstance(value, datetime):
        days = (value - datetime(1899, 12, 30)) / timedelta(days=1)
        return f'<c r="{place}" s="1"><v>{days}</v></c>'
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f'<c r="{place}"><v>{value}</v></c>'


def workbook(*sheets, merged=()):
    """The bytes of a workbook, each of whose sheets is a list of rows.

    ``merged`` are ranges of cells, such as A2:A4, on every sheet.
    """
    ranges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
    merges = f"<mergeCells>{ranges}</mergeCells>" if merged else ""
    content, listed, links = io.BytesIO(), "", ""
    with zipfile.ZipFile(content, "w") as archive:
        for n, rows in enumerate(sheets, 1):
            data = ""
            for r, row in enumerate(rows, 1):
                cells = (_cell(f"{chr(65 + c)}{r}", value) for c, value in enumerate(row))
                data += f'<row r="{r}">{"".join(cells)}</row>'
            sheet = f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>"
            archive.writestr(f"xl/worksheets/{n}.xml", sheet)
            listed += f'<sheet name="s{n}" sheetId="{n}" r:id="r{n}"/>'
            links += (
                f'<Relationship Id="r{n}" Type="{_LINKS}/worksheet" Target="worksheets/{n}.xml"/>'
            )
        root = f'<Relationship Id="r" Type="{_LINKS}/officeDocument" Target="xl/workbook.xml"/>'
        parts = {
            "_rels/.rels": f"<Relationships>{root}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{_LINKS}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
            "</styleSheet>",
        }
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()
