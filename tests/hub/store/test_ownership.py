import re
from pathlib import Path

import hub

_WRITE = re.compile(r"\b(update|update_guarded|update_by_id|insert|delete|add|change)\(\s*BindingRow\b")


def test_one_module_writes_bindings():
    root = Path(hub.__file__).parent
    writers = {str(path.relative_to(root)) for path in root.rglob("*.py") if _WRITE.search(path.read_text())}
    assert writers == {"store/bindings.py"}
