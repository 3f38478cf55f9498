from mesh.flow.config import SETTINGS
from tests.support.docs import DOCS, run_page
from tests.support.servers import Server


async def test_the_example_runs_and_every_setting_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Server(tmp_path / "nats") as server:
        monkeypatch.setenv("MESH_URL", server.url)
        await run_page("repair.md")
    assert "job_rewound" in capsys.readouterr().out
    assert all(f"`{name}`" in (DOCS / "language.md").read_text() for name in SETTINGS)
