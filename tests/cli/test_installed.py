import sys

from tests.cli.support import ROOT
from tests.support.flows import chain, worker


def test_a_wheel_works_outside_the_checkout(project, tmp_path):
    wheels, target = tmp_path / "wheels", tmp_path / "installed"
    project.mesh("--wheel", "--no-isolation", "-o", wheels, ROOT, program=python("build"))
    options = ("--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check")
    project.mesh("install", *options, "--target", target, *wheels.iterdir(), program=python("pip"))

    project.environment |= {"PYTHONPATH": str(target), "MESH_URL": None}
    project.write_flow(chain("t", worker("where")))
    project.write_workers(
        'workers.on("where")(lambda data: data | {"file": mesh.__file__})', "steps.py"
    )
    installed = [sys.executable, str(target / "bin" / "mesh")]
    arguments = ("flow.json", "--workers", "steps.py", "--data", '{"n": 1}')
    ran = project.mesh("run", *arguments, program=installed)
    assert ran.json == {"where": {"n": 1, "file": str(target / "mesh" / "__init__.py")}}
    assert len(project.mesh("init", "new", program=installed).json["created"]) == 5


def python(module):
    return [sys.executable, "-m", module]
