"""MkDocs hooks. The README is the site's front page, and each example that a page links to becomes a page too.

So the same relative links work in a checkout and on the site, and the strict build checks them all.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_ROOT = Path(__file__).resolve().parents[1]
_TOP_PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
# The target of a link, without its anchor. Addresses, which have a colon, do not match.
_TARGET = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    sources = {page.src_uri: _ROOT / "docs" / page.src_uri for page in files.documentation_pages()}
    sources |= {page: _ROOT / name for name, page in _TOP_PAGES.items()}
    listings: dict[str, Path] = {}
    for page, source in sources.items():
        if original := files.get_file_from_path(page):
            files.remove(original)
        files.append(File.generated(config, page, content=_with_site_links(source, listings)))
    for page, path in listings.items():
        files.append(File.generated(config, page, content=_listing(path), inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def _with_site_links(source: Path, listings: dict[str, Path]) -> str:
    def on_site(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not target.exists() or not target.is_relative_to(_ROOT):
            return link[0]  # MkDocs reports it.
        name = target.relative_to(_ROOT).as_posix()
        if name.startswith("docs/") or name in _TOP_PAGES:
            return _TOP_PAGES.get(name, name.removeprefix("docs/"))
        listings[f"files/{name}.md"] = target
        return f"files/{name}.md"

    return _TARGET.sub(on_site, source.read_text(encoding="utf-8"))


def _listing(path: Path) -> str:
    parts = [f"# {path.relative_to(_ROOT)}"]
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and "__pycache__" not in file.parts:
            text = file.read_text(encoding="utf-8")
            parts.append(f"## {file.name}\n\n````\n{text}\n````")
    return "\n\n".join(parts)
