from tests.support.docs import DOCS, run_page
from tests.support.servers import Server


async def test_the_example_gives_the_trace_that_the_page_shows(tracing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server(tmp_path / "nats") as server:
        monkeypatch.setenv("MESH_URL", server.url)
        await run_page("observability.md")
    spans = sorted(tracing.get_finished_spans(), key=lambda span: (span.start_time, -span.end_time))

    def tree(parent, indent):
        for span in spans:
            if (span.parent and span.parent.span_id) == parent:
                yield f"{indent}{span.name}\n"
                yield from tree(span.context.span_id, indent + "  ")

    page = (DOCS / "observability.md").read_text()
    assert f"```text\n{''.join(tree(None, ''))}```" in page
    (charge,) = [span for span in spans if span.name == "process card.charge"]
    assert charge.attributes["shop.cents"] == 990
    assert {name for span in spans for name in span.attributes if f"`{name}`" not in page} == {
        "shop.cents"
    }
