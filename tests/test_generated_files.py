from tools import generate


def test_the_generated_files_are_current():
    assert list(generate.outdated()) == [], "run: python -m tools.generate"


def test_a_file_is_rewritten_from_its_present_text(tmp_path, monkeypatch, capsys):
    table = {"page.md": str.upper, "current.md": str.upper, "missing.md": lambda _: "new"}
    monkeypatch.setattr(generate, "GENERATED", table)
    (tmp_path / "page.md").write_text("old")
    (tmp_path / "current.md").write_text("FINE")
    generate.main(tmp_path)
    assert capsys.readouterr().out == "Wrote page.md\nWrote missing.md\n"
    assert [(tmp_path / name).read_text() for name in table] == ["OLD", "FINE", "new"]
