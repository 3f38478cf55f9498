"""A job's settings: given by its graph, its start, or `job.configure`."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, TypedDict, cast

from mesh.errors import InvalidData, InvalidOption
from mesh.flow.wording import shown, suggest
from mesh.jsondata import Json, Object, copy_object, kind_of

MAX_HISTORY_WINDOW = 100_000


class Setting(NamedTuple):
    default: Json
    wanted: str
    accepts: Callable[[Json], bool]
    schema: Object
    description: str


def _is_name(value: Json) -> bool:
    return isinstance(value, str) and value != ""


def _is_path(value: Json) -> bool:
    return isinstance(value, str) and all(value.split(".")) and "{" not in value


def _are_attributes(value: Json) -> bool:
    if isinstance(value, Mapping):
        return all(_is_name(name) and _is_path(path) for name, path in value.items())
    return isinstance(value, list | tuple) and all(map(_is_path, value))


def _choice(choices: tuple[str, ...], description: str) -> Setting:
    wanted = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return Setting(choices[0], wanted, choices.__contains__, {"enum": [*choices]}, description)


SETTINGS = {
    "history_window": Setting(
        10_000,
        f"a whole number from 1 to {MAX_HISTORY_WINDOW:,}",
        lambda value: type(value) is int and 1 <= value <= MAX_HISTORY_WINDOW,
        {"type": "integer", "minimum": 1, "maximum": MAX_HISTORY_WINDOW},
        "About how many of a job's newest events are kept.",
    ),
    "offload_history": Setting(
        True,
        "true or false",
        lambda value: isinstance(value, bool),
        {"type": "boolean"},
        "Whether old segments within the window move to object storage. Fixed when the job starts.",
    ),
    "durability": _choice(("sync", "async"), "Whether each step is stored before the next starts."),
    "search": _choice(
        ("all", "waiting", "none"),
        "Which active activities are indexed: all, waiting hooks and awaited children, or none.",
    ),
    "attributes": Setting(
        {},
        "a map of names to dotted paths into job data, or a list of such paths",
        _are_attributes,
        {
            "type": ["object", "array"],
            "additionalProperties": {"type": "string"},
            "items": {"type": "string"},
        },
        "Job data to search by: name to dotted path, or a list of paths.",
    ),
    "attribute_stores": Setting(
        [],
        "a list of names",
        lambda value: isinstance(value, list | tuple) and all(map(_is_name, value)),
        {"type": "array", "items": {"type": "string"}},
        "The named SQL databases, configured where mesh serves, that get the attributes.",
    ),
}


class Settings(TypedDict):
    history_window: int
    offload_history: bool
    durability: Literal["sync", "async"]
    search: Literal["all", "waiting", "none"]
    attributes: dict[str, str]
    attribute_stores: list[str]


_DEFAULTS = {name: setting.default for name, setting in SETTINGS.items()}


def settings_of(config: Object) -> Settings:
    """Checked settings, with the defaults of those that were not given. Do not change them."""
    return cast(Settings, _DEFAULTS | config if config else _DEFAULTS)


def check_config(config: Mapping[str, Json], *, at_start: bool = True) -> Object:
    """A checked copy of the given settings, without defaults. Raises `InvalidOption`."""
    if not isinstance(config, Mapping):
        raise InvalidOption(f"config must be an object, not {kind_of(config)}")
    checked = dict(config)
    for name, value in config.items():
        if name not in SETTINGS:
            fix = suggest(str(name), SETTINGS, "settings")
            raise InvalidOption(f"config has no setting {shown(name)}. {fix}")
        if not SETTINGS[name].accepts(value):
            raise InvalidOption(f"{name} must be {SETTINGS[name].wanted}, not {shown(value)}")
        if name == "offload_history" and not at_start:
            raise InvalidOption("offload_history can be set only when a job starts")
        if name == "attributes":
            checked[name] = dict(value) if isinstance(value, Mapping) else {p: p for p in value}
        elif name == "attribute_stores":
            checked[name] = list(value)
    try:
        return copy_object(checked, "config")
    except InvalidData as error:
        raise InvalidOption(str(error)) from None
