"""Write the table of options.md from the options' declarations."""

import sys
from pathlib import Path

from latent_probes.options.declarations import OPTIONS, flag

HEAD = "| Option | Meaning | Default |\n|---|---|---|\n"


def row(name: str) -> str:
    option = OPTIONS[name]
    cells = [f"`{flag(name)} {option.metavar}".strip() + "`", option.description, option.default_text]
    return "|" + "".join(" " + cell.replace("|", "\\|") + " |" if cell else " |" for cell in cells)


page = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "reference" / "options.md"
before, _, rest = page.read_text(encoding="utf-8").partition(HEAD)
after = rest.partition("\n\n")[2]
page.write_text(before + HEAD + "\n".join(map(row, OPTIONS)) + "\n\n" + after, encoding="utf-8")
