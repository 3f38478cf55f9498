import dataclasses
import threading
from collections import deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    ValidationError,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

import mesh
from tests.support.flows import chain, flow, worker
from tests.workers.support import deploy_step, virtually, workers_of

WORD = "made-up-word"
Item = TypeVar("Item")


def holding(annotation, value, field=..., **config):
    """A model with the one field `it`."""
    model = create_model("Holder", it=(annotation, field), __config__=ConfigDict(**config))
    return model.model_validate({"it": value}, by_name=True)


class Colour(Enum):
    RED = 1


class Pet(BaseModel):
    name: str


class Dog(Pet):
    breed: str


class Page(BaseModel, Generic[Item]):
    items: list[Item]


class Renamed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    user_name: str = Field("nobody", serialization_alias="userName")
    friends: list["Renamed"] = []

    @computed_field
    def initial(self) -> str:
        return self.user_name[0]


class Renaming(BaseModel):
    user_name: str = Field(serialization_alias="userName")

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"user_name": data["userName"]}


class Revealed(BaseModel):
    password: SecretStr

    @field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


class Rounded(BaseModel):
    price: float

    @field_serializer("price")
    def rounded(self, price):
        return round(price, 1)


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def in_cents(cls, amount):
        return amount * 100


class ById(BaseModel):
    id: int
    password: SecretStr

    def __eq__(self, other):
        return self.id == other.id


class Stateful(BaseModel):
    n: int = 1
    _token: str = ""
    _lock = PrivateAttr(default_factory=threading.Lock)
    _made = PrivateAttr(default_factory=uuid4)

    def with_token(self):
        self._token = WORD
        return self


@dataclasses.dataclass
class Login:
    user: Annotated[str, Field(serialization_alias="login")]
    password: SecretStr | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass
class Sloppy:
    name: str = None
    password: SecretStr = None


class Imported(BaseModel):
    """It reads another system's format, and so cannot read its own JSON."""

    due: Annotated[date, BeforeValidator(lambda text: datetime.strptime(text, "%d/%m/%Y"))] = Field(
        alias="Due"
    )
    price: Rounded | None = None
    pets: list[Pet] = []
    password: SecretStr | None = None
    state: Stateful | None = None

    @computed_field
    def year(self) -> int:
        return self.due.year


class Contact(BaseModel):
    email: str | None = None

    @field_validator("email")
    @classmethod
    def normalise(cls, email):
        return email.lower()


class Unwritable(BaseModel):
    @model_serializer
    def write(self):
        raise ValueError("not today")


class Unreadable(BaseModel):
    password: SecretStr

    @model_validator(mode="before")
    @classmethod
    def look_up(cls, data):
        raise LookupError("no database")


class Wrapping(BaseModel):
    pet: dict

    @field_validator("pet")
    @classmethod
    def is_a_pet(cls, pet):
        try:
            return Pet(**pet).model_dump()
        except ValidationError as error:
            raise PydanticCustomError("pet", "{error}", {"error": error}) from None


def circular():
    model = holding(Any, [])
    model.it.append(model)
    return model


def imported(**fields):
    return Imported(Due="01/02/2026", **fields)


ARRIVING = [
    holding(tuple[UUID, Decimal, timedelta, Colour], (uuid4(), "1.10", 90, 1)),
    holding(dict[int, set[frozenset[int]]], {1: [[2]]}),
    holding(deque[Pet], [{"name": "Rex"}]),
    holding(bytes, "é".encode()),
    holding(Base64Bytes, b"/wA="),
    holding(bytes, b"\xff", ser_json_bytes="base64", val_json_bytes="base64"),
    holding(datetime, datetime(2026, 1, 1), strict=True),
    holding(int, 1, Field(0, alias="It")),
    holding(int, 1, Field(0, validation_alias="It")),
    holding(int, 1, Field(0, validation_alias=AliasPath("deep", 0))),
    holding(int, 1, Field(0, validation_alias=AliasChoices("a", "b"), serialization_alias="c")),
    holding(int, 0, Field(0, exclude=True)),
    holding(Renamed, Renamed(user_name="Ann"), Field(alias="It")),
    holding(dict[str, Pet | Renamed | None], {"a": Renamed(user_name="Ann"), "b": Pet(name="")}),
    holding(tuple[int, Renamed], (1, Renamed(user_name="Ann")), alias_generator=to_camel),
    holding(Any, {"plain": [1, None]}),
    Renamed(user_name="Ann", friends=[Renamed(user_name="Bo")]),
    Renaming(userName="Ann"),
    Revealed(password=WORD),
    Rounded(price=1.5),
    Page[Dog](items=[Dog(name="Rex", breed="collie")]),
    RootModel[dict[str, Pet]]({"a": {"name": "Rex"}}),
    Login("ann"),
]

REFUSED = [
    (holding(SecretStr, WORD), "it is a secret"),
    (holding(SecretStr, WORD, Field(min_length=11)), "it is a secret"),
    (holding(list[SecretBytes], [WORD.encode()]), r"it\.0 is a secret"),
    (holding(Secret[int], 1234), "it is a secret"),
    (holding(Any, {"key": SecretStr(WORD)}), r"it\.key is a secret"),
    (ById(id=1, password=WORD), "password is a secret"),
    (Login("ann", SecretStr(WORD)), "password is a secret"),
    (Sloppy(password=SecretStr(WORD)), "password is a secret"),
    (holding(str, WORD, Field("", exclude=True)), "it would arrive with another value"),
    (holding(str, WORD, Field(exclude=True)), "it: Field required"),
    (holding(bytes, b"\xff" + WORD.encode()), "is not JSON at it"),
    (holding(bytes, b"x", ser_json_bytes="base64"), "it would arrive with another value"),
    (holding(Pet, Dog(name="Rex", breed=WORD)), "it is a Python Dog .* as a Python Pet"),
    (holding(Any, datetime(2026, 1, 1)), "it is a Python datetime and would arrive as text"),
    (holding(Any, {1: WORD}), "it would arrive with other keys"),
    (holding(UUID | str, str(uuid4())), "it is a Python str .* as a Python UUID"),
    (holding(float, float("nan")), "NaN"),
    (Rounded(price=1.25), "price would arrive with another value"),
    (Cents(amount=5), "amount would arrive with another value"),
    (Stateful().with_token(), "_token is private"),
    (imported(password=WORD), "refuses its own JSON: due"),
    (imported(price=Rounded(price=1.25)), "refuses its own JSON: due"),
    (imported(pets=[Dog(name="Rex", breed=WORD)]), "refuses its own JSON: due"),
    (imported(state=Stateful().with_token()), "refuses its own JSON: due"),
    (Unwritable(), "is not JSON: .*not today"),
    (Unreadable.model_construct(password=SecretStr(WORD)), "cannot read its own JSON: LookupError"),
    (circular(), "nests deeper"),
    (Pet.model_construct(name=[WORD]), "name: Input should be a valid string"),
    ({"user": holding(SecretStr, WORD)}, "a Python Holder, which is not JSON, at user"),
    ({"users": [Login("ann")]}, r"a Python Login, which is not JSON, at users\.0"),
    ({"password": SecretStr(WORD)}, "a Python SecretStr, which is not JSON, at password"),
]


def receiving(kind, seen):
    async def handler(data: kind):
        seen.append(data)
        return data

    return handler


@pytest.mark.parametrize("sent", ARRIVING)
@virtually
async def test_a_model_arrives_equal(app, sent):
    seen = []
    echo = {"type": "worker", "topic": "work", "input": {"maps": "{{ a0.output.data }}"}}
    await app.deploy(flow(app, chain("go", worker("work"), echo)))
    async with app.serve(workers_of(receiving(type(sent), seen))):
        await app.request("go", sent)
        await app.call("work", sent)
    assert seen == [sent] * 3


@virtually
async def test_what_loses_nothing_is_sent_as_the_model_writes_it(app):
    autumn = datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    async with app.serve(workers_of(receiving(dict, []))):
        for sent, data in [
            (Renamed(user_name="Ann"), {"userName": "Ann", "friends": [], "initial": "A"}),
            (holding(datetime, autumn), {"it": "2026-11-01T01:30:00-05:00"}),
            (Sloppy(), {"name": None, "password": None}),
            (Stateful(), {"n": 1}),
            (Contact(), {"email": None}),
            (
                imported(pets=[Pet(name="Rex")]),
                {"Due": "2026-02-01", "year": 2026, "pets": [{"name": "Rex"}]}
                | dict.fromkeys(["price", "password", "state"]),
            ),
        ]:
            assert await app.call("work", sent) == data


async def test_a_validator_that_cannot_run_on_the_event_loop_does_not_refuse_a_model(app):
    loop_thread, seen = threading.get_ident(), []

    class Customer(BaseModel):
        id: int

        @field_validator("id")
        @classmethod
        def exists(cls, id):
            if threading.get_ident() == loop_thread:
                raise RuntimeError("no queries from an async context")
            return id

    def handler(data: Customer):
        seen.append(data)
        return data

    sent = Customer.model_construct(id=7)
    async with app.serve(workers_of(handler)):
        assert await app.call("work", sent) == {"id": 7}
    assert seen == [sent]


@pytest.mark.parametrize(("sent", "cause"), REFUSED)
@virtually
async def test_a_model_that_would_change_is_refused_wherever_it_is_sent(app, sent, cause):
    async def handler(data, task):
        if data["as"] == "error":
            raise mesh.TaskError(402, "declined", sent)
        return await task.progress(sent) if data["as"] == "progress" else sent

    await deploy_step(app)
    async with app.serve(workers_of(handler)):
        for send in (app.publish, app.request, app.signal, app.call):
            with pytest.raises(mesh.InvalidData, match=cause) as refusal:
                await send("go", sent)
            assert WORD not in str(refusal.value)
        for way in ("result", "progress", "error"):
            with pytest.raises(mesh.JobFailed, match=cause) as failure:
                await app.request("go", {"as": way})
            assert WORD not in str(failure.value)


class Cat(BaseModel):
    kind: Literal["cat"]


class Bird(BaseModel):
    kind: Literal["bird"]


class Form(BaseModel):
    short: str = Field("", max_length=3)
    pet: Cat | Bird | None = Field(None, discriminator="kind")
    id: UUID | None = None
    zone: ZoneInfo | None = None
    password: str = ""
    again: str = ""
    custom: str = ""
    number: str = ""
    inner: dict = {}

    @field_validator("password")
    @classmethod
    def is_strong(cls, password):
        if password.startswith(" "):
            raise ValueError(f"{password.strip().upper()!r} is too weak")
        return password

    @field_validator("again")
    @classmethod
    def is_the_same(cls, again, info):
        raise AssertionError(f"it is not {info.data['password']}")

    @field_validator("custom")
    @classmethod
    def is_free(cls, custom):
        raise PydanticCustomError("taken", f"{custom} is taken")

    @field_validator("number")
    @classmethod
    def is_a_number(cls, number):
        return int(number)

    @field_validator("inner")
    @classmethod
    def is_a_cat(cls, inner):
        return Cat(**inner)


@pytest.mark.parametrize(
    ("data", "rule"),
    [
        ({"short": WORD}, "short: String should have at most 3 characters"),
        ({"pet": {"kind": WORD}}, "pet: Input tag '…' found using 'kind' does not match"),
        ({"id": WORD}, "id: Input should be a valid UUID$"),
        ({"zone": WORD}, "zone: invalid timezone: …"),
        ({"password": f" {WORD}\n!"}, "password: Value error, '…' is too weak"),
        ({"password": WORD, "again": "x"}, "again: Assertion failed, it is not …"),
        ({"custom": WORD}, "custom: … is taken"),
        ({"number": WORD}, "number: Value error, invalid literal .*'…'"),
        ({"number": WORD * 50}, "number: Value error, invalid literal"),
        ({"inner": {"kind": WORD}}, r"inner\.kind: Input should be 'cat'"),
    ],
)
@virtually
async def test_a_validation_error_gives_the_path_and_the_rule_but_no_value(app, data, rule):
    async with app.serve(workers_of(receiving(Form, []))):
        with pytest.raises(mesh.TaskError, match=f"422: .*does not fit its model: {rule}") as error:
            await app.call("work", data)
    assert WORD not in str(error.value).lower()


@virtually
async def test_a_validation_error_within_another_gives_no_value(app):
    async with app.serve(workers_of(receiving(Wrapping, []))):
        with pytest.raises(mesh.TaskError, match="pet: name: Input should be a valid") as error:
            await app.call("work", {"pet": {"name": [WORD]}})
    assert WORD not in str(error.value)


@virtually
async def test_parts_that_cannot_be_compared_and_root_models_do_not_refuse_a_model(app):
    class Array:
        def __eq__(self, other):
            raise ValueError("the truth value is ambiguous")

    class Cached(BaseModel):
        _array: Array = PrivateAttr(default_factory=Array)

    class Tagged(Imported):
        tags: RootModel[list[str]]

    async with app.serve(workers_of(receiving(dict, []))):
        assert await app.call("work", Cached()) == {}
        assert (await app.call("work", Tagged(Due="01/02/2026", tags=["a"])))["tags"] == ["a"]
