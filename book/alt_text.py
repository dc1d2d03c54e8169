"""A Sphinx extension that gives a chapter's pictures their alt text on the site.

A picture's output carries it where JupyterLab looks. MyST-NB looks in the cell's metadata.
"""

import json
from typing import Any


def copy_to_cells(app: Any, page: str, source: list[str]) -> None:
    if page.startswith("notebooks/"):
        notebook = json.loads(source[0])
        for cell in notebook["cells"]:
            for output in cell.get("outputs", []):
                if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                    cell["metadata"]["mystnb"] = {"image": {"alt": alt}}
        source[0] = json.dumps(notebook)


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", copy_to_cells)
    return {"parallel_read_safe": True}
