"""What pyproject.toml says that tabletdb runs on."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

PYTHONS = list(SpecifierSet(_PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(100)))
EXTRAS = [name for name in _PROJECT["optional-dependencies"] if name != "dev"]


def lowest_requirements():
    """Each dependency, with those of the extras, pinned to its floor."""
    extras = (line for name in EXTRAS for line in _PROJECT["optional-dependencies"][name])
    requirements = [Requirement(line) for line in (*_PROJECT["dependencies"], *extras)]
    for requirement in requirements:
        floors = [each.version for each in requirement.specifier if each.operator in (">=", "==", "~=")]
        assert len(floors) == 1, f"{requirement} must have one floor"
        requirement.specifier = SpecifierSet(f"=={floors[0]}")
    return requirements
