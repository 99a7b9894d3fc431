"""PyMuPDF4LLM turns a page with a table into Markdown, with its layout and table models."""

import pymupdf
import pymupdf4llm
import stages

PACKAGES = ("pymupdf4llm",)
PEER = "onnxruntime"
TOLERANCE = 0

PARAGRAPH = "The harbour handled more cargo than in any earlier year, and ships waited less. " * 5
ROWS = [("Quarter", "Ships", "Tonnes")] + [(f"Q{i}", 310 + 17 * i, 9200 * i) for i in range(1, 5)]


def prepare(folder):
    rows = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in ROWS)
    html = (
        f"<h1>Annual report</h1><p>{PARAGRAPH}</p><h2>Traffic</h2><table>{rows}</table>"
        f"<p>{PARAGRAPH}</p><h2>Plans</h2><ul><li>A longer quay</li><li>Two new cranes</li></ul>"
    )
    style = "table {border-collapse: collapse} td {border: 1px solid; padding: 4px 40px}"
    with pymupdf.open() as document:
        document.new_page().insert_htmlbox(pymupdf.Rect(60, 60, 535, 780), html, css=style)
        document.save(folder / "report.pdf")


def load(folder):
    return lambda: {"markdown": pymupdf4llm.to_markdown(folder / "report.pdf", use_ocr=False)}


if __name__ == "__main__":
    stages.main(load, prepare)
