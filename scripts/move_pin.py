"""Try a newer jaxlib with the plugins that exist beside it, and move the pin if all is well.

It reports lost symbols and features, refreshes the GPUs' figures, and compares the suite's verdicts
with those at the pin. It exits with 1 if something must be mended first; then run it again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hlo_lit import Error, _platforms, _selftest
from hlo_lit._base import known_releases
from hlo_lit._base.files import write_whole
from hlo_lit._builds import package_index
from hlo_lit.native import features

ROOT = Path(__file__).parents[1]
PROJECT = ROOT / "pyproject.toml"
SURVEY = ROOT / "runner/data/releases.json"
FIGURES = ROOT / "runner/data/gpu_targets.json"

# Each wheel with a compiler, and its extra.
WHEELS = {
    "jaxlib": "",
    "jax-cuda13-pjrt": "cuda",
    "jax-cuda12-pjrt": "cuda12",
    "jax-rocm7-pjrt": "rocm",
}
PYTHONS = ((3, 11), (3, 12), (3, 13))
EXTRAS = "cuda,cuda12,rocm"

# A pin that moves: jaxlib's and its kin's for the newer Pythons, and NVIDIA's tools for all.
_PIN = re.compile(r'"(jax[\w-]*(?===[^"]*python_version >=)|nvidia-[\w-]+)==([^";]+)')
_OLDEST_PYTHON = re.compile(r"\"jaxlib==[^\"]*python_version >= '([\d.]+)'")


def pins(project: str) -> dict[str, str]:
    return dict(_PIN.findall(project))


def with_pins(project: str, versions: Mapping[str, str]) -> str:
    return _PIN.sub(lambda found: f'"{found[1]}=={versions[found[1]]}', project)


def changed_verdicts(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """With those that fail on both sides: the pin must never rest on a red suite."""
    verdicts = {
        name: (before.get(name, "absent"), after.get(name, "absent"))
        for name in sorted({*before, *after})
    }
    return [
        f"{name}: {old} -> {new}"
        for name, (old, new) in verdicts.items()
        if old != new or is_red(new)
    ]


def is_red(verdict: str) -> bool:
    return verdict not in ("PASS", "XFAIL", "UNSUPPORTED")


def examine(wheel: str) -> dict[str, Any]:
    """This runs in the environment under trial."""
    platform = _platforms.EXTRAS.get(WHEELS[wheel], _platforms.CPU)
    build = platform.build()
    try:
        build, _ = _selftest.retest(platform)
        failure = {}
    except Error as error:
        failure = {"hlo": str(error)}
    inventory = features.inventory(build)
    lost = failure or {each: str(inventory.cause_of_loss(each)) for each in inventory.lost()}
    size = build.library.stat().st_size
    return {"version": build.version, "size": size, "symbols": inventory.missing, "lost": lost}


def describe(wheel: str, found: Mapping[str, Any]) -> list[str]:
    return [
        f"{wheel} {found['version']}: {'NOT SOUND' if found['lost'] else 'every feature works'}",
        *(f"  lost symbol {name}: {', '.join(each)}" for name, each in found["symbols"].items()),
        *(f"  lost feature {name}: {cause}" for name, cause in found["lost"].items()),
    ]


def record(examined: Mapping[str, Mapping[str, Any]]) -> None:
    survey = json.loads(SURVEY.read_bytes())
    for wheel, found in examined.items():
        releases = survey.setdefault(wheel, {})
        known = releases.get(found["version"])
        sizes = sorted({found["size"], *(known if isinstance(known, list) else ())})
        releases[found["version"]] = " ".join(found["lost"]) or sizes
        survey[wheel] = dict(
            sorted(releases.items(), key=lambda each: known_releases.numbers(each[0]))
        )
    # A line for each release.
    text = re.sub(r"\[[^]]*]", lambda m: json.dumps(json.loads(m[0])), json.dumps(survey, indent=1))
    write_whole(SURVEY, f"{text}\n".encode())


def run(*command: str | Path, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
    environment = {**os.environ, **(variables or {})}
    done = subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment
    )
    if done.returncode:
        sys.exit(f"move_pin.py: {' '.join(map(str, command))} failed; see its message above")
    return done.stdout


def uv(*arguments: str | Path, stdin: str = "") -> str:
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, stdin=stdin)


def resolve(version: str | None, names: Sequence[str], python: str) -> dict[str, str]:
    """What pip would install beside that jaxlib. A plugin may trail it, but not lead."""

    def compiled(*requirements: str) -> dict[str, str]:
        options = ("--python", sys.executable, "--python-version", python)
        text = uv("pip", "compile", "-", *options, stdin="\n".join(requirements))
        return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text))

    version = version or compiled("jaxlib")["jaxlib"]
    # This bound lets in the release's rebuilds, such as 0.11.0.post1.
    bound = ".".join(map(str, (*known_releases.numbers(version), 0, 0, 1)))
    found = compiled(
        f"{ROOT}[{EXTRAS}]",
        *(f"{name}=={version}" for name in ("jax", "jaxlib")),
        *(f"{name}<{bound}" for name in WHEELS),
    )
    return {name: found[name] for name in names}


def install(folder: Path, versions: Mapping[str, str]) -> Path:
    """The bin folder of a new environment, which runs this clone's code."""
    uv("venv", "--python", sys.executable, folder)
    exact = [f"{name}=={version}" for name, version in versions.items()]
    uv("pip", "install", "--compile-bytecode", "--python", folder, "-e", f".[{EXTRAS}]", *exact)
    return folder / "bin"


def verdicts(programs: Path) -> dict[str, str]:
    results = programs.parent / "results.json"
    lit = [str(programs / "lit"), "testsuite", f"--output={results}"]
    variables = {**os.environ, "HLO_LIT_REQUIRE": f"{EXTRAS},nvdisasm", "XLA_FLAGS": ""}
    done = subprocess.run(lit, capture_output=True, text=True, cwd=ROOT, env=variables)
    if not results.exists():
        print(done.stderr, file=sys.stderr)
        return {}
    tests = json.loads(results.read_bytes())["tests"]
    return {each["name"].partition(" :: ")[2]: each["code"] for each in tests}


def survey(requirements: Sequence[str], work: Path) -> None:
    """Self-test and record releases, which a refusal may then name as the nearest."""
    for requirement in requirements:
        wheel = requirement.partition("==")[0]
        if wheel not in WHEELS:
            sys.exit(f"move_pin.py: {requirement}: write WHEEL==VERSION, of {', '.join(WHEELS)}")
        # jaxlib has a wheel for each Python, and a plugin one for all.
        others = package_index.other_pythons() if wheel == "jaxlib" else {}
        for python in [sys.executable, *(others[each] for each in PYTHONS if each in others)]:
            uv("venv", "--python", python, folder := Path(tempfile.mkdtemp(dir=work), "venv"))
            extra = "" if wheel == "jaxlib" else f"[{WHEELS[wheel]}]"
            install = ["pip", "install", "--python", str(folder), "-e", f"{ROOT}{extra}"]
            # An old release is below what the project asks for.
            (folder / "chosen").write_text(requirement)
            command = [sys.executable, "-m", "uv", *install, f"--overrides={folder}/chosen"]
            if subprocess.run(command, capture_output=True).returncode:
                print(f"{requirement} cannot be had for {python}")
                continue
            said = run(folder / "bin/python", __file__, "--examine", wheel)
            print("\n".join(describe(wheel, found := json.loads(said))), flush=True)
            if "hlo" not in found["lost"]:
                record({wheel: found})


def move(version: str | None, work: Path) -> int:
    project = PROJECT.read_text()
    old = pins(project)
    new = resolve(version, list(old), _OLDEST_PYTHON.findall(project)[0])
    moves = [f"  {name} {old[name]} -> {new[name]}" for name in old if old[name] != new[name]]
    if not moves:
        print(f"The pin is at jaxlib {old['jaxlib']} and its newest plugins already.")
        return 0
    print("Trying", *moves, sep="\n", flush=True)

    programs = install(work / "new", new)
    examined = {
        wheel: json.loads(run(programs / "python", __file__, "--examine", wheel))
        for wheel in WHEELS
    }
    print(*(line for each in examined.items() for line in describe(*each)), sep="\n", flush=True)
    before = verdicts(install(work / "old", old))
    figures = json.loads(FIGURES.read_bytes())["targets"]
    if "hlo" not in examined["jax-cuda13-pjrt"]["lost"]:
        run(programs / "python", ROOT / "scripts/generate_gpu_targets.py")
    refreshed = json.loads(FIGURES.read_bytes())["targets"]
    gpus = sorted(each for each in figures | refreshed if figures.get(each) != refreshed.get(each))
    print(f"GPUs whose figures changed: {', '.join(gpus) or 'none'}", flush=True)
    after = verdicts(programs)
    changes = changed_verdicts(before, after)
    print(f"Changed or failing verdicts: {len(changes)} of {len(after)}", *changes, sep="\n  ")

    lost = any(each["lost"] for each in examined.values())
    red = not after or any(map(is_red, after.values()))
    steps = [
        *["Mend each lost symbol's record and callers; see hlo-lit doctor --symbols."] * lost,
        *["Say in each failing test whether XLA changed on purpose or regressed."] * red,
        *["Read the changes to the GPUs' figures, which move users' results."] * bool(gpus),
    ]
    if lost or red:
        print("The pin has not moved.")
        steps.append("Run this script again.")
    else:
        write_whole(PROJECT, with_pins(project, new).encode())
        record(examined)
        survey([f"jaxlib=={new['jaxlib']}"], work)
        print(f"The pin has moved to jaxlib {new['jaxlib']}.")
        steps += [
            "Install hlo-lit again, and run .ci/run.",
            "Add what ran to docs/reference/hosts.md.",
        ]
    print("Left to do by hand", *steps, sep="\n  ")
    return int(lost or red)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", help="of jaxlib; the newest by default")
    parser.add_argument(
        "--survey", nargs="+", metavar="WHEEL==VERSION", help="only self-test and record these"
    )
    parser.add_argument("--examine", choices=WHEELS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.examine:
        print(json.dumps(examine(options.examine)))
        return 0
    with tempfile.TemporaryDirectory(prefix="hlo-lit-pin-") as work:
        os.environ["HLO_LIT_CACHE_DIR"] = f"{work}/cache"
        if options.survey:
            survey(options.survey, Path(work))
            return 0
        return move(options.version, Path(work))


if __name__ == "__main__":
    sys.exit(main())
