"""MkDocs hooks. The README is the home page and gives the menu, so that neither is written twice."""

import ast
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
_OUTSIDE = re.compile(r"\[([^\]]+)\]\((?:\.\./[^)]*|examples[^)]*|CONTRIBUTING\.md|LICENSE)\)")


def public_modules():
    """Those that the reference lists, each with its `__all__`."""
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for module in dict.fromkeys(re.findall(r"^\| `(tramai[\w.]*)` \|", reference, re.MULTILINE)):
        path = ROOT.joinpath(*module.split("."))
        source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        for statement in ast.parse(source.read_text(encoding="utf-8")).body:
            if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", "") == "__all__":
                yield module, ast.literal_eval(statement.value)


def on_config(config):
    rows = re.findall(r"^\| ([^|]+) \| (.*\(docs/.*) \|$", README.partition("\n## Manual")[2], re.MULTILINE)
    groups = [
        {group: [{title: page} for title, page in re.findall(r"\[([^\]]+)\]\(docs/([^)]+)\)", links)]}
        for group, links in rows
    ]
    api = [{module: f"api/{module}.md"} for module, _ in public_modules()]
    config.nav = [{"Home": "index.md"}, *groups, {"API": api}]


def on_files(files, config):
    files.append(File.generated(config, "index.md", content=README.replace("](docs/", "](")))
    for module, names in public_modules():
        entries = "".join(f"\n::: {module}.{name}\n" for name in names)
        files.append(File.generated(config, f"api/{module}.md", content=f"# {module}\n{entries}"))


def on_page_markdown(markdown, **_):
    """Files outside the manual are in the repository, and not on the site."""
    return _OUTSIDE.sub(r"\1", markdown)
