import pytest

from mesh.flow.durations import duration_ms, instant_ms, iso_text


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        (0, 0),
        (1.5, 1500),
        ("90", 90_000),
        ("500ms", 500),
        ("30s", 30_000),
        ("2 minutes", 120_000),
        ("1h30m", 5_400_000),
        ("1 hour 30 min", 5_400_000),
        ("0.5d", 43_200_000),
        ("1w", 604_800_000),
    ],
)
def test_duration(value, ms):
    assert duration_ms(value) == ms


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((bad, "not a duration") for bad in (True, None, [], "", "soon", "1h30", "1 month")),
        (float("nan"), "not a duration"),
        (-1, "negative"),
        ("-5s", "negative"),
        ("99999w", "too long"),
        (float("inf"), "too long"),
    ],
)
def test_bad_duration(value, cause):
    with pytest.raises(ValueError, match=cause):
        duration_ms(value)


@pytest.mark.parametrize(
    "text", ["2024-02-29T13:45:30.250Z", "2024-02-29T15:45:30.25+02:00", "2024-02-29 13:45:30.250"]
)
def test_instant(text):
    assert iso_text(instant_ms(text)) == "2024-02-29T13:45:30.250Z"


@pytest.mark.parametrize("value", [5, None, "tomorrow", "2023-02-29", "0001-01-01T00:00+05:00"])
def test_bad_instant(value):
    with pytest.raises(ValueError, match="ISO 8601"):
        instant_ms(value)
