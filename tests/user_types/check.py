"""Checks the examples, the manual's Python and `usage.py` with mypy and pyright.

They are copied to an empty folder, so the checkers see threadkeep as a user's project does: as an
installed package, with no pydantic plug-in. Give paths as arguments to check only those files.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.manual import PAGES, ROOT, fragments_of, script_of

PROGRAMS = [*sorted(ROOT.glob("examples/**/*.py")), Path(__file__).with_name("usage.py")]
# An ignore comment that is not needed is an error, which is how usage.py demands an error.
MYPY_OPTIONS = [
    "--config-file=",
    "--check-untyped-defs",
    "--warn-unused-ignores",
    "--follow-untyped-imports",
]
PYRIGHT_CONFIG = {"typeCheckingMode": "standard", "reportUnnecessaryTypeIgnoreComment": "error"}
ALLOW_UNDEFINED_NAMES = (
    "# mypy: disable-error-code=name-defined\n# pyright: reportUndefinedVariable=false\n"
)


def scripts_in(path):
    if path.suffix == ".py":
        return [path.read_text("utf-8")]
    fragments = [ALLOW_UNDEFINED_NAMES + code.removeprefix("\n\n") for code in fragments_of(path)]
    return [code for code in (script_of(path), *fragments) if code]


def main(paths):
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "pyrightconfig.json").write_text(json.dumps(PYRIGHT_CONFIG))
        originals = {}
        for path in paths:
            for number, script in enumerate(scripts_in(path)):
                original = path.relative_to(ROOT)
                copy = "_".join([*original.with_suffix("").parts, f"{number}.py"]).replace("-", "_")
                (folder / copy).write_text(script, "utf-8")
                originals[copy] = str(original)
        if not originals:
            return 0

        cache = f"--cache-dir={ROOT / '.mypy_cache' / 'user'}"
        passed = [
            run(["mypy", *MYPY_OPTIONS, cache, *originals], folder, originals),
            run(["pyright", "--pythonpath", sys.executable], folder, originals),
        ]
    return 0 if all(passed) else 1


def run(command, folder, originals):
    """Run a checker, print its findings under the original paths, and return whether it passed."""
    # Without this variable, pyright asks the network whether it has a newer release.
    env = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    )
    output = done.stdout.replace(f"{folder}{os.sep}", "")
    for copy, original in originals.items():
        output = output.replace(copy, original)
    print(f"{command[0]}:\n{output}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    sys.exit(main([Path(name).resolve() for name in sys.argv[1:]] or [*PROGRAMS, *PAGES]))
