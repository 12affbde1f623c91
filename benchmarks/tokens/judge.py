"""Prints the estimate over the true count, on text that the fit has not seen."""

# mypy: disable-error-code="import-not-found"

import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import tiktoken

from benchmarks.tokens.corpus import kinds
from threadkeep.core.tokens.estimate import count_text


def main(root: Path) -> None:
    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    families: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for family, name, _, samples in kinds(root):
        size = 50 if family.startswith("short") else 4  # The messages of a small context.
        for start in range(0, len(samples) - size + 1, size):
            context = samples[start : start + size]
            ratio = sum(map(count_text, context)) / sum(len(encode(text)) for text in context)
            families[family].append((ratio, name))
    print("| Text | Contexts | Least | Median | Most | Too low |\n|---|---|---|---|---|---|")
    for family, found in families.items():
        ratios = sorted(ratio for ratio, _ in found)
        low = ", ".join(f"{name} {ratio:.2f}" for ratio, name in sorted(found) if ratio < 1)
        figures = f"{ratios[0]:.2f} | {median(ratios):.2f} | {ratios[-1]:.2f}"
        print(f"| {family} | {len(ratios)} | {figures} | {low or 'none'} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
