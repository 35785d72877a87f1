import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_the_extra_excludes_a_joblib_that_on_dask_cannot_use():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    extra = map(Requirement, project["project"]["optional-dependencies"]["tables"])
    (joblib,) = (requirement for requirement in extra if requirement.name == "joblib")
    assert list(joblib.specifier.filter(["1.2.0", "1.3.0"])) == ["1.3.0"]
