"""What `exporting` does when it cannot do what is asked. The commands' tests cover the rest."""

import threading

from mesh.telemetry import export


def test_an_unknown_exporter_is_named_and_left_out(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with export.exporting():
        pass
    assert "OTEL_TRACES_EXPORTER=zipkin is ignored" in caplog.text


def test_a_flush_that_hangs_delays_the_exit_only_briefly(monkeypatch, caplog):
    finished = threading.Event()
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setattr(export, "_export_traces", lambda names: finished.wait)
    monkeypatch.setattr(export, "_FLUSH_SECONDS", 0.01)
    with export.exporting():
        pass
    finished.set()
    assert "did not take the last traces" in caplog.text
