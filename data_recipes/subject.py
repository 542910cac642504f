"""Save rows on a real subject as JSON Lines, to read and edit before you unlearn with them.

python data_recipes/subject.py "Albert Einstein" --out runs/einstein-rows
"""

import argparse
from pathlib import Path
from typing import Any

from saving import as_json_lines, save

import kit


def build(subject: str, model: str, text: Path | None, **options: Any) -> Any:
    paragraph = "\n".join(kit.data.read(text)["text"]) if text else None
    data = kit.data.about(kit.load(model), subject, text=paragraph, **options)
    print(data)
    return data


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", help="a person, a place or a work")
    parser.add_argument("--out", type=Path, required=True, help="a folder that does not exist yet")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--text", type=Path, help="a text file to take the facts from")
    parser.add_argument("--neighbours", nargs="+", help="similar subjects to keep")
    parser.add_argument("--seed", type=int, default=0)
    save(build, as_json_lines, **vars(parser.parse_args(argv)))


if __name__ == "__main__":
    main()
