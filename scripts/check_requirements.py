"""Check that all extras together resolve beside each supported release of torch, on Linux, macOS and Windows.

The CPU-only build of torch requires less than the published ones, so an install beside it proves little.
uv reads only the wheels' metadata, and installs nothing.
"""

import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"
PROJECT = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
PLATFORMS = "x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"


def resolve(requirement: str, *arguments: str | Path) -> str:
    """The pinned requirements. If there is no solution, this exits with uv's reason."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", *arguments, "--quiet", "--no-header", "--no-annotate"]
    command += ["--only-binary", ":all:", "--python-version", PROJECT["requires-python"].removeprefix(">=")]
    run = subprocess.run(command, input=requirement, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"The requirements do not resolve with {requirement}:\n{run.stderr}")
    return run.stdout


def releases(supported: Requirement) -> Iterator[str]:
    """The published versions, from the newest down."""
    requirement = str(supported)
    while True:
        version = resolve(requirement, "--no-deps", "--python-platform", PLATFORMS[0]).partition("==")[2].strip()
        if version not in supported.specifier:
            return
        yield version
        requirement = f"{supported.name}<{version}"


def main() -> None:
    (torch,) = (requirement for requirement in map(Requirement, PROJECT["dependencies"]) if requirement.name == "torch")
    for version in releases(torch):
        resolve(f"torch=={version}", PYPROJECT, "--all-extras", "--universal")
        print(f"Every extra resolves with torch {version}.", flush=True)
    for platform in PLATFORMS:  # --universal follows each platform's requirements, but does not look for its wheels
        resolve(str(torch), PYPROJECT, "--all-extras", "--python-platform", platform)
        print(f"Every extra has wheels for {platform}.", flush=True)


if __name__ == "__main__":
    main()
