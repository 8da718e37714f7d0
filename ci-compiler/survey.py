#!/usr/bin/env python3
"""Measures how `charmeuse-ci check` and `port` fare on a folder of .ci files.

Exits with 1 if `check` disagrees with a verdict, rejects a file without saying where, or crashes,
or if fewer of the accepted files than --least pass `port` and then `cargo check`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIME_OUT = 900
TIMINGS = 9


@dataclass
class Survey:
    command: Path
    folder: Path
    flags: list[str]

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return run([self.command, *arguments, *self.flags], self.folder)

    def verdict(self, file: Path) -> str:
        """`accept`, `reject`, or what is wrong with the answer."""
        result = self.run("check", "--message-format=json", file)
        if result.returncode == 0:
            return "accept"
        if result.returncode != 1:
            return f"exit status {result.returncode}"
        diagnostics = [json.loads(line) for line in result.stdout.splitlines()]
        errors = [it for it in diagnostics if it["level"] == "error"]
        return "reject" if errors and all(it["spans"] for it in errors) else "no position"

    def seconds_to_check(self, files: list[Path]) -> float:
        """The median time for one call on all the files."""
        times = []
        for _ in range(TIMINGS):
            start = time.perf_counter()
            self.run("check", *files)
            times.append(time.perf_counter() - start)
        return sorted(times)[TIMINGS // 2]

    def port_failure(self, file: Path, scratch: Path) -> str | None:
        """The first error of `port` or `cargo check`, if either fails."""
        # One path for all, so that they share what Cargo has built.
        project = scratch / "ported"
        shutil.rmtree(project, ignore_errors=True)
        result = self.run("port", file, project, "--charmeuse-path", ROOT)
        if result.returncode == 0:
            shutil.copy(ROOT / "Cargo.lock", project)
            target = os.environ.get("CARGO_TARGET_DIR", scratch / "target")
            cargo = ["cargo", "check", "--quiet", "--message-format=short", "--target-dir"]
            result = run([*cargo, target], project)
        if result.returncode == 0:
            return None
        lines = result.stderr.splitlines()
        return next((line for line in lines if "error" in line), result.stderr)


def run(command: list[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=TIME_OUT
    )


def build_command() -> Path:
    cargo = ["cargo", "build", "--release", "-p", "charmeuse-ci", "--message-format=json"]
    output = subprocess.run(cargo, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return Path(next(filter(None, built)))


def read_verdicts(path: Path) -> dict[Path, str]:
    rows = (line.split("\t") for line in path.read_text().splitlines() if line.strip())
    return {Path(row[0]): row[1].strip() for row in rows}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for .ci files at any depth")
    parser.add_argument(
        "--verdicts", type=Path, help="lines of a path, a tab, and accept, reject or either"
    )
    parser.add_argument("--command", type=Path, help="a charmeuse-ci [default: build one]")
    parser.add_argument("--least", type=float, default=98, help="per cent [default: 98]")
    parser.add_argument("--no-port", action="store_true", help="stop after `check`")
    parser.add_argument("-I", action="append", default=[], type=Path, metavar="DIR")
    parser.add_argument("-D", action="append", default=[], metavar="NAME[=VALUE]")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    folder: Path = arguments.folder
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.ci") if path.is_file())
    if not files:
        sys.exit(f"there is no .ci file in {folder}")
    expected = read_verdicts(arguments.verdicts) if arguments.verdicts else {}
    flags = [f"-I{it.resolve()}" for it in arguments.I] + [f"-D{it}" for it in arguments.D]
    survey = Survey((arguments.command or build_command()).resolve(), folder, flags)

    verdicts = {file: survey.verdict(file) for file in files}
    wrong = 0
    for file in sorted({*files, *expected}):
        found, wanted = verdicts.get(file, "no such file"), expected.get(file, "either")
        if found != wanted and (wanted != "either" or found not in ("accept", "reject")):
            print(f"check: {file}: {found}, expected {wanted}")
            wrong += 1
    accepted = [file for file in files if verdicts[file] == "accept"]
    print(f"check accepts {len(accepted)} of {len(files)} files; {wrong} answers are wrong")
    print(f"one call on all of them takes {survey.seconds_to_check(files) * 1000:.1f} ms", flush=True)
    if arguments.no_port or not accepted:
        return int(wrong > 0)

    passed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for file in accepted:
            if failure := survey.port_failure(file, Path(scratch)):
                print(f"port: {file}: {failure}", flush=True)
            else:
                passed += 1
    share = 100 * passed / len(accepted)
    print(f"port and cargo check succeed for {passed} of {len(accepted)} files ({share:.1f}%)")
    return int(wrong > 0 or share < arguments.least)


if __name__ == "__main__":
    sys.exit(main())
