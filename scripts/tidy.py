"""Run clang-tidy in parallel, skipping each source that has passed before with the same inputs.

The inputs are the tool's version and settings, the compiler's options, and the contents of the source and of every
header that it reaches. The checkout's own path is left out, so a fresh clone elsewhere shares the cache.
"""

import argparse
import functools
import hashlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def fingerprint(file: Path) -> str:
    return f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}"


def included_files(database: Path, jobs: int) -> dict[Path, set[Path]]:
    """What each source reads, itself included."""
    rules = output_of("clang-scan-deps-22", f"-compilation-database={database}", "-format=make", "-j", str(jobs))
    found: dict[Path, set[Path]] = defaultdict(set)
    for rule in rules.replace("\\\n", " ").splitlines():
        _target, *files = (Path(re.sub(r"\\(.)", r"\1", word)) for word in re.findall(r"(?:\\.|\S)+", rule))
        found[files[0]].update(files)
    return found


def cache_keys(build: Path, jobs: int) -> dict[Path, str]:
    database = build / "compile_commands.json"
    commands = defaultdict(list)
    for entry in json.loads(database.read_text()):
        commands[Path(entry["file"])].append(entry["command"])
    version = [line for line in output_of(TIDY, "--version").splitlines() if "version" in line]
    keys = {}
    for source, files in included_files(database, jobs).items():
        settings = {folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)}
        contents = [fingerprint(file) for file in files | settings if file.exists()]
        inputs = sorted(text.replace(str(ROOT), "") for text in version + commands[source] + contents)
        keys[source] = hashlib.sha256("\n".join(inputs).encode()).hexdigest()
    return keys


def passes(source: Path, build: Path, record: Path | None) -> bool:
    result = subprocess.run([TIDY, "-p", build, "--quiet", source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}FAILED {source.relative_to(ROOT)}", flush=True)
        return False
    print(f"passed {source.relative_to(ROOT)}", flush=True)
    if record:
        record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="the folder that records passes")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    records = {source: options.cache / key for source, key in cache_keys(options.build, options.jobs).items()}
    sources = [source.resolve() for source in options.sources]
    changed = [source for source in sources if source not in records or not records[source].exists()]
    print(f"{len(changed)} of {len(sources)} sources have changed since they last passed", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda source: passes(source, options.build, records.get(source)), changed))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
